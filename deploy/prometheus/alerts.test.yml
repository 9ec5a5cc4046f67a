rule_files:
  - alerts.yml

tests:
  - name: a lasting rise in errors fires, and a blip or a low rate does not
    interval: 1m
    input_series:
      - { series: 'politeproxy_host_error_ratio{host="rising"}', values: 0x9 0.5x20 }
      - { series: 'politeproxy_host_error_ratio{host="blip"}', values: 0x14 1 0x15 }
      - { series: 'politeproxy_host_error_ratio{host="probed"}', values: 0.05x30 }
    alert_rule_test:
      - { alertname: PoliteproxyErrorRateRising, eval_time: 15m }
      - alertname: PoliteproxyErrorRateRising
        eval_time: 19m
        exp_alerts:
          - exp_labels: { host: rising, severity: warning }
            exp_annotations:
              summary: The error rate of rising has risen to 50%.
              description: Slowing down has not cured it. See whether the site is down, or lower its max_rate.

  - name: a block fires unless its first trial lifts it
    interval: 1m
    input_series:
      - { series: 'politeproxy_host_blocked{host="walled"}', values: 0 1 1 1 1 0 }
      - { series: 'politeproxy_host_blocked{host="brief"}', values: 0 0 0 1 0 0 }
    alert_rule_test:
      - alertname: PoliteproxyHostBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: { host: walled, severity: critical }
            exp_annotations:
              summary: walled is blocking the crawl.
              description: The proxy has stopped sending to it, but for trials. Find out why before resuming it.
      - { alertname: PoliteproxyHostBlocked, eval_time: 5m }

  - name: a pool is down only when no exit is up or paused
    interval: 1m
    input_series:
      - { series: 'politeproxy_pool_exits{pool="dead", state="up"}', values: 2 0 0 }
      - { series: 'politeproxy_pool_exits{pool="dead", state="paused"}', values: 0 0 0 }
      - { series: 'politeproxy_pool_exits{pool="dead", state="ejected"}', values: 0 2 2 }
      - { series: 'politeproxy_pool_exits{pool="resting", state="up"}', values: 0 0 0 }
      - { series: 'politeproxy_pool_exits{pool="resting", state="paused"}', values: 1 1 1 }
      - { series: 'politeproxy_pool_exits{pool="resting", state="ejected"}', values: 1 1 1 }
    alert_rule_test:
      - { alertname: PoliteproxyPoolDown, eval_time: 1m }
      - alertname: PoliteproxyPoolDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { pool: dead, severity: critical }
            exp_annotations:
              summary: Every exit of pool dead is ejected.
              description: Its requests fail with pool-down. The status page has each exit's last error.

  - name: a growing queue fires, and a steady, draining or short one does not
    interval: 1m
    input_series:
      - { series: 'politeproxy_host_queued{host="growing"}', values: 0+50x20 }
      - { series: 'politeproxy_host_queued{host="steady"}', values: 500x20 }
      - { series: 'politeproxy_host_queued{host="draining"}', values: 2000-50x20 }
      - { series: 'politeproxy_host_queued{host="short"}', values: 0+6x20 }
    alert_rule_test:
      - { alertname: PoliteproxyQueueGrowing, eval_time: 10m }
      - alertname: PoliteproxyQueueGrowing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { host: growing, severity: warning }
            exp_annotations:
              summary: The queue for growing has grown to 750 requests.
              description: Scrapers ask faster than the host allows, so requests will run out of max_wait.

  - name: a fleet raises one alert for a host, and its queues count together
    interval: 1m
    input_series:
      - { series: 'politeproxy_host_error_ratio{host="shared", instance="a"}', values: 0.5x20 }
      - { series: 'politeproxy_host_error_ratio{host="shared", instance="b"}', values: 0.5x20 }
      - { series: 'politeproxy_host_error_ratio{host="shared", instance="c"}', values: 0.5x20 }
      - { series: 'politeproxy_host_blocked{host="shared", instance="a"}', values: 1x20 }
      - { series: 'politeproxy_host_blocked{host="shared", instance="b"}', values: 1x20 }
      - { series: 'politeproxy_host_blocked{host="shared", instance="c"}', values: 1x20 }
      - { series: 'politeproxy_host_queued{host="shared", instance="a"}', values: 40+2x20 }
      - { series: 'politeproxy_host_queued{host="shared", instance="b"}', values: 40+2x20 }
      - { series: 'politeproxy_host_queued{host="shared", instance="c"}', values: 40+2x20 }
    alert_rule_test:
      - alertname: PoliteproxyErrorRateRising
        eval_time: 15m
        exp_alerts:
          - exp_labels: { host: shared, severity: warning }
            exp_annotations:
              summary: The error rate of shared has risen to 50%.
              description: Slowing down has not cured it. See whether the site is down, or lower its max_rate.
      - alertname: PoliteproxyHostBlocked
        eval_time: 15m
        exp_alerts:
          - exp_labels: { host: shared, severity: critical }
            exp_annotations:
              summary: shared is blocking the crawl.
              description: The proxy has stopped sending to it, but for trials. Find out why before resuming it.
      - alertname: PoliteproxyQueueGrowing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { host: shared, severity: warning }
            exp_annotations:
              summary: The queue for shared has grown to 210 requests.
              description: Scrapers ask faster than the host allows, so requests will run out of max_wait.

  - name: a proxy fires under any job's name, and another program of that job does not
    interval: 1m
    input_series:
      - { series: 'up{job="kubernetes-pods", instance="proxy:4291"}', values: 1 0x30 }
      - { series: 'politeproxy_cache_bytes{job="kubernetes-pods", instance="proxy:4291"}', values: 0 stale }
      - { series: 'up{job="kubernetes-pods", instance="other:80"}', values: 1 0x30 }
    alert_rule_test:
      - alertname: PoliteproxyDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: kubernetes-pods, instance: "proxy:4291", severity: critical }
            exp_annotations:
              summary: Prometheus cannot reach proxy:4291.
              description: No other politeproxy alert can fire meanwhile.

  - name: a proxy that stays out of reach fires, and a restart does not
    interval: 1m
    input_series:
      - { series: 'up{job="politeproxy", instance="gone:4291"}', values: 1 0 0 }
      - { series: 'up{job="politeproxy", instance="restarted:4291"}', values: 1 1 0 }
    alert_rule_test:
      - alertname: PoliteproxyDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: politeproxy, instance: "gone:4291", severity: critical }
            exp_annotations:
              summary: Prometheus cannot reach gone:4291.
              description: No other politeproxy alert can fire meanwhile.

  - name: an instance that stays without Redis fires, and a blip does not
    interval: 1m
    input_series:
      - { series: 'politeproxy_fleet_degraded{instance="alone:4291"}', values: 0 1 1 }
      - { series: 'politeproxy_fleet_degraded{instance="blip:4291"}', values: 0 0 1 }
    alert_rule_test:
      - alertname: PoliteproxyFleetDegraded
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: "alone:4291", severity: warning }
            exp_annotations:
              summary: alone:4291 cannot use Redis.
              description: It keeps to its last share of each host, and shares no new pause. Its status page has the cause.
