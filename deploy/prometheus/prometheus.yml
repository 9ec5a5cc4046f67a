global:
  # The dashboard's data source gives the same interval, in grafana/provisioning/datasources.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: politeproxy
    static_configs:
      - targets: ["politeproxy:4291"]
