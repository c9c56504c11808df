# See docs/deploy.md.
name: segb

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-logging: &logging
  driver: local # it rotates

x-after-secrets: &after-secrets
  secrets: { condition: service_completed_successfully }

services:
  secrets:
    image: redis:7-alpine
    entrypoint: [sh, /secrets.sh, /secrets]
    network_mode: none
    environment:
      SEGB_API_KEY: ${SEGB_API_KEY:-}
      SEGB_ADMIN_KEY: ${SEGB_ADMIN_KEY:-}
      SEGB_REDIS_PASSWORD: ${SEGB_REDIS_PASSWORD:-}
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}
    volumes:
      - ./deploy/secrets.sh:/secrets.sh:ro
      - secrets:/secrets
      - engine-secrets:/secrets/engine
      - redis-secrets:/secrets/redis
      - grafana-secrets:/secrets/grafana

  redis:
    image: redis:7-alpine
    command: [redis-server, /etc/redis.conf, --include, /secrets/redis_users.conf]
    depends_on: *after-secrets
    networks: [store]
    volumes:
      - ./deploy/redis/redis.conf:/etc/redis.conf:ro
      - redis-secrets:/secrets:ro
      - redis:/data
    healthcheck:
      test: REDISCLI_AUTH="$$(cat /secrets/redis_password)" redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 2m
    restart: unless-stopped
    logging: *logging

  segb:
    <<: *confined
    build: { context: ., target: cpu }
    depends_on:
      <<: *after-secrets
      redis: { condition: service_healthy }
    networks: [default, store]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      SEGB_API_KEY_FILE: /secrets/api_key
      SEGB_ADMIN_KEY_FILE: /secrets/admin_key
      SEGB_REDIS_URL: redis://redis
      SEGB_REDIS_PASSWORD_FILE: /secrets/redis_password
      SEGB_WORKERS: ${SEGB_WORKERS:-2}
    volumes:
      - secrets:/secrets:ro
      - data:/data
    stop_grace_period: 30s
    restart: unless-stopped
    logging: *logging

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped
    logging: *logging

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: *after-secrets
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-secrets:/secrets:ro
    restart: unless-stopped
    logging: *logging

  locust:
    <<: *confined
    profiles: [load]
    build: { context: ., target: loadtest }
    depends_on:
      segb: { condition: service_healthy }
    environment:
      LOCUST_HOST: http://segb:8000
      SEGB_API_KEY_FILE: /secrets/api_key
    volumes:
      - engine-secrets:/secrets:ro

  trainer:
    <<: *confined
    profiles: [train]
    build: { context: ., target: train }
    command: [retrain, /data/decisions, --work-dir, /data/retrain, --every-hours, "24"]
    depends_on:
      segb: { condition: service_healthy }
    environment:
      SEGB_URL: http://segb:8000
      SEGB_ADMIN_KEY_FILE: /secrets/admin_key
      OMP_NUM_THREADS: "1"
      TMPDIR: /data # on disk, for what does not fit in memory
    volumes:
      - secrets:/secrets:ro
      - data:/data
    cpu_shares: 128 # bids come first
    init: true
    restart: unless-stopped
    logging: *logging

networks:
  store: { internal: true }

volumes:
  secrets: # all of them, so only for what may deploy models
  engine-secrets: # the API key alone, for whatever only bids
  redis-secrets:
  grafana-secrets:
  data:
  redis:
  prometheus:
