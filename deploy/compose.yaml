# docker compose -f deploy/compose.yaml up --build
# The status page is then on http://127.0.0.1:4291 and Grafana on http://127.0.0.1:3000. See docs/sidecar.md.

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-example: &example
  context: scraper
  args:
    PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}

services:
  politeproxy:
    <<: *hardened
    build:
      context: ..
      args:
        RUST_IMAGE: ${RUST_IMAGE:-rust:1-slim-trixie}
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-gcr.io/distroless/cc-debian13}
    environment:
      # Docker picks its networks from these ranges.
      POLITEPROXY_ACCESS__ALLOW_CLIENTS: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16
      # The example site. Every other private address stays denied.
      POLITEPROXY_ACCESS__ALLOW_DESTINATIONS: ${EXAMPLE_SUBNET:-10.242.90.0/28}
      # Passed on from your shell, if set there. Pause and resume need the token.
      POLITEPROXY_ACCESS__ADMIN_TOKEN:
      POLITEPROXY_UPSTREAM:
    volumes:
      - politeproxy-state:/var/lib/politeproxy
      - politeproxy-ca:/shared
    networks: [default, scrapers, example]
    ports:
      - 127.0.0.1:${PROXY_PORT:-4290}:4290
      - 127.0.0.1:${ADMIN_PORT:-4291}:4291
    restart: unless-stopped
    stop_grace_period: 30s # above drain_timeout

  # To run your own scraper, change `build`, and drop START_URLS, PAGES and the site.
  scraper:
    <<: *hardened
    build: *example
    init: true
    environment:
      START_URLS: ${START_URLS:-http://shop.test:8080/ http://news.test:8080/}
      PAGES: ${PAGES:-2000}
      http_proxy: &proxy http://politeproxy:4290
      https_proxy: *proxy
      HTTP_PROXY: *proxy
      HTTPS_PROXY: *proxy
      SSL_CERT_FILE: &bundle /shared/ca-bundle.pem
      REQUESTS_CA_BUNDLE: *bundle
      CURL_CA_BUNDLE: *bundle
      NODE_EXTRA_CA_CERTS: *bundle
      NODE_USE_ENV_PROXY: "1"
    volumes:
      - politeproxy-ca:/shared:ro
    tmpfs: [/tmp]
    networks: [scrapers]
    depends_on:
      politeproxy: { condition: service_healthy }
      site: { condition: service_healthy }

  site:
    <<: *hardened
    build: *example
    init: true
    command: [python3, example_site.py]
    healthcheck:
      test: [CMD, python3, -c, "import socket; socket.create_connection(('127.0.0.1', 8080))"]
      interval: 5s
      start_period: 10s
    networks:
      example:
        aliases: [shop.test, news.test]

  prometheus:
    <<: *hardened
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.13.2}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - politeproxy-metrics:/prometheus
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    restart: unless-stopped

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:13.4.1}
    environment:
      # Anyone who can reach the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/politeproxy.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    restart: unless-stopped

networks:
  # No route out, so a scraper that ignores the proxy fails instead of crawling unpaced.
  scrapers:
    internal: true
  example:
    internal: true
    ipam:
      config:
        - subnet: ${EXAMPLE_SUBNET:-10.242.90.0/28}

volumes:
  politeproxy-state: # the CA's key, pauses and learned limits
  politeproxy-ca: # ca.pem and ca-bundle.pem
  politeproxy-metrics:
