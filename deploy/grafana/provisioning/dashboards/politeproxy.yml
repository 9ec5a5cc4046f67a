apiVersion: 1

providers:
  - name: politeproxy
    type: file
    options:
      path: /var/lib/grafana/dashboards
