# docs/how-to/monitor.md says how to start this. It shares the host's network, since runs serve
# their metrics on loopback; every service listens there too, unless REDIS_BIND says otherwise.
name: rl-repr

x-targets: &targets
  type: bind
  source: ${RL_REPR_TARGETS:-/tmp/rl-repr-targets}
  target: /tmp/rl-repr-targets
  bind: {create_host_path: false}  # Docker would make it writable by root alone

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - {<<: *targets, read_only: true}

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SERVER_HTTP_PORT: "3000"
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/throughput.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

  redis:
    image: redis:7.4
    network_mode: host
    restart: unless-stopped
    user: redis
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in deploy/.env}
      REDIS_BIND: ${REDIS_BIND:-127.0.0.1}
    # Port 6380, since 6379 is Ray's default too. The password stays out of the process list.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        port 6380
        bind $$REDIS_BIND
        requirepass "$$REDIS_PASSWORD"
        END

  rl-repr: &train
    profiles: [train]
    build: {context: .., dockerfile: deploy/Dockerfile}
    network_mode: host
    init: true
    working_dir: /home/work/project
    shm_size: 8gb  # for Ray's object store; Docker's 64 MB would push it onto the disk
    stop_grace_period: 5m  # time for a checkpoint
    environment: [RL_REPR_REDIS_URL]
    volumes:
      - ..:/home/work/project
      - *targets

  # A service of its own, since Docker refuses to start this one on a machine without a GPU.
  rl-repr-gpu:
    <<: *train
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  prometheus:
  grafana:
