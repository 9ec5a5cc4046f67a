# A scraper with politeproxy as a native sidecar (Kubernetes 1.29 or later). Set both images. See docs/sidecar.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: scraper
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/name: scraper
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "4291"
    spec:
      # Restarting in place keeps the pod's volumes, and so its pauses and learned limits.
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60 # the scraper stops first, and then the proxy drains
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }

      initContainers:
        - name: politeproxy
          image: registry.example/politeproxy:0.1.0
          restartPolicy: Always # starts before the scraper, stops after it, and lets the Job finish
          env:
            # Only this pod can use the proxy. The admin port stays open, for probes and Prometheus.
            - { name: POLITEPROXY_LISTEN, value: "127.0.0.1:4290" }
          ports:
            - { name: admin, containerPort: 4291 }
          # The scraper waits for this, so the CA bundle exists when it starts.
          startupProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/politeproxy }
            - { name: ca, mountPath: /shared }

      containers:
        - name: scraper
          image: registry.example/scraper:latest
          env:
            - { name: http_proxy, value: "http://127.0.0.1:4290" }
            - { name: https_proxy, value: "http://127.0.0.1:4290" }
            - { name: HTTP_PROXY, value: "http://127.0.0.1:4290" }
            - { name: HTTPS_PROXY, value: "http://127.0.0.1:4290" }
            - { name: SSL_CERT_FILE, value: /shared/ca-bundle.pem }
            - { name: REQUESTS_CA_BUNDLE, value: /shared/ca-bundle.pem }
            - { name: CURL_CA_BUNDLE, value: /shared/ca-bundle.pem }
            - { name: NODE_EXTRA_CA_CERTS, value: /shared/ca-bundle.pem }
            - { name: NODE_USE_ENV_PROXY, value: "1" }
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: ca, mountPath: /shared, readOnly: true }

      volumes:
        - { name: state, emptyDir: {} } # holds the CA's key: mount it in the proxy alone
        - { name: ca, emptyDir: {} }
