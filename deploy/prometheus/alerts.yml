# After a change, run `promtool test rules alerts.test.yml`.
# An alert about a host is raised once, however many instances use the host.
groups:
  - name: politeproxy
    rules:
      # Averaged, because a host that pauses after each 429 swings between 1 and 0.
      - alert: PoliteproxyErrorRateRising
        expr: max by (host) (avg_over_time(politeproxy_host_error_ratio[5m])) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The error rate of {{ $labels.host }} has risen to {{ $value | humanizePercentage }}."
          description: "Slowing down has not cured it. See whether the site is down, or lower its max_rate."

      - alert: PoliteproxyHostBlocked
        expr: max by (host) (politeproxy_host_blocked) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} is blocking the crawl."
          description: "The proxy has stopped sending to it, but for trials. Find out why before resuming it."

      # A paused exit is only waiting out its provider's limit, so it does not count as down.
      # Each instance judges the exits by itself, so each has its own alert.
      - alert: PoliteproxyPoolDown
        expr: sum without (state) (politeproxy_pool_exits{state!="ejected"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Every exit of pool {{ $labels.pool }} is ejected."
          description: "Its requests fail with pool-down. The status page has each exit's last error."

      # Each instance reports only its own part of the queue.
      - alert: PoliteproxyQueueGrowing
        expr: >-
          sum by (host) (politeproxy_host_queued) > 100
          and sum by (host) (deriv(politeproxy_host_queued[5m])) * 60 > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The queue for {{ $labels.host }} has grown to {{ $value }} requests."
          description: "Scrapers ask faster than the host allows, so requests will run out of max_wait."

      - alert: PoliteproxyFleetDegraded
        expr: politeproxy_fleet_degraded == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis."
          description: "It keeps to its last share of each host, and shares no new pause. Its status page has the cause."

      # A job that finds its targets, such as kubernetes-pods, has other programs too. Ours are those that had our metrics.
      - alert: PoliteproxyDown
        expr: (up{job="politeproxy"} or up and last_over_time(politeproxy_cache_bytes[1d])) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}."
          description: "No other politeproxy alert can fire meanwhile."
