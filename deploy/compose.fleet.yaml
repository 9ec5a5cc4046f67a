# docker compose -f deploy/compose.fleet.yaml up --build
# Three scrapers, each with its own proxy, crawl one site as one polite client. See docs/fleet.md.
# The status pages are then on 127.0.0.1:4311, :4321 and :4331, and Grafana on :3000.

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-proxy: &proxy
  <<: *hardened
  build:
    context: ..
    args:
      RUST_IMAGE: ${RUST_IMAGE:-rust:1-slim-trixie}
      RUNTIME_IMAGE: ${RUNTIME_IMAGE:-gcr.io/distroless/cc-debian13}
  environment:
    POLITEPROXY_FLEET__REDIS_URL: redis://redis:6379
    POLITEPROXY_FLEET__INSTANCES: "3"
    POLITEPROXY_ACCESS__ALLOW_CLIENTS: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16
    POLITEPROXY_ACCESS__ALLOW_DESTINATIONS: ${EXAMPLE_SUBNET:-10.242.90.0/28}
    # Passed on from your shell, if set there.
    POLITEPROXY_DEFAULTS__MAX_RATE:
    POLITEPROXY_ACCESS__ADMIN_TOKEN:
    POLITEPROXY_UPSTREAM:
  networks: [default, scrapers, example, fleet]
  depends_on: [redis]
  restart: unless-stopped
  stop_grace_period: 30s # above drain_timeout

x-scraper: &scraper
  <<: *hardened
  build:
    context: scraper
    args:
      PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}
  init: true
  tmpfs: [/tmp]
  networks: [scrapers]

x-scraper-environment: &scraper-environment
  START_URLS: ${START_URLS:-http://shop.test:8080/ http://news.test:8080/}
  PAGES: ${PAGES:-2000}
  SSL_CERT_FILE: &bundle /shared/ca-bundle.pem
  REQUESTS_CA_BUNDLE: *bundle
  CURL_CA_BUNDLE: *bundle
  NODE_EXTRA_CA_CERTS: *bundle
  NODE_USE_ENV_PROXY: "1"

services:
  proxy-1:
    <<: *proxy
    volumes: ["state-1:/var/lib/politeproxy", "ca-1:/shared"]
    ports: ["127.0.0.1:${ADMIN_PORT_1:-4311}:4291"]

  scraper-1:
    <<: *scraper
    environment:
      <<: *scraper-environment
      http_proxy: &url-1 http://proxy-1:4290
      https_proxy: *url-1
      HTTP_PROXY: *url-1
      HTTPS_PROXY: *url-1
    volumes: ["ca-1:/shared:ro"]
    depends_on:
      proxy-1: { condition: service_healthy }
      site: { condition: service_healthy }

  proxy-2:
    <<: *proxy
    volumes: ["state-2:/var/lib/politeproxy", "ca-2:/shared"]
    ports: ["127.0.0.1:${ADMIN_PORT_2:-4321}:4291"]

  scraper-2:
    <<: *scraper
    environment:
      <<: *scraper-environment
      http_proxy: &url-2 http://proxy-2:4290
      https_proxy: *url-2
      HTTP_PROXY: *url-2
      HTTPS_PROXY: *url-2
    volumes: ["ca-2:/shared:ro"]
    depends_on:
      proxy-2: { condition: service_healthy }
      site: { condition: service_healthy }

  proxy-3:
    <<: *proxy
    volumes: ["state-3:/var/lib/politeproxy", "ca-3:/shared"]
    ports: ["127.0.0.1:${ADMIN_PORT_3:-4331}:4291"]

  scraper-3:
    <<: *scraper
    environment:
      <<: *scraper-environment
      http_proxy: &url-3 http://proxy-3:4290
      https_proxy: *url-3
      HTTP_PROXY: *url-3
      HTTPS_PROXY: *url-3
    volumes: ["ca-3:/shared:ro"]
    depends_on:
      proxy-3: { condition: service_healthy }
      site: { condition: service_healthy }

  # It keeps nothing on disk: the proxies tell it again what they know.
  redis:
    <<: *hardened
    image: ${REDIS_IMAGE:-redis:7.4-alpine}
    user: "65534:65534"
    command: [redis-server, --save, "", --protected-mode, "no"]
    networks: [fleet]
    restart: unless-stopped

  site:
    extends: { file: compose.yaml, service: site }

  prometheus:
    extends: { file: compose.yaml, service: prometheus }
    command: [--config.file=/etc/prometheus/prometheus.fleet.yml, --storage.tsdb.path=/prometheus]

  grafana:
    extends: { file: compose.yaml, service: grafana }

networks:
  scrapers:
    internal: true
  fleet:
    internal: true
  example:
    internal: true
    ipam:
      config:
        - subnet: ${EXAMPLE_SUBNET:-10.242.90.0/28}

volumes:
  state-1:
  state-2:
  state-3:
  ca-1:
  ca-2:
  ca-3:
  politeproxy-metrics:
