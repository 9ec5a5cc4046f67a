global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: politeproxy
    static_configs:
      - targets: ["proxy-1:4291", "proxy-2:4291", "proxy-3:4291"]
