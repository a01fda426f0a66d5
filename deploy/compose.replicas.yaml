# Three replicas behind nginx, with their sessions in Valkey. It needs the image `visd`, and
# VALKEY_PASSWORD in the environment or in a file .env beside this one.
name: visd-replicas

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *hardened
  image: visd
  pull_policy: never
  cpus: ${VISD_CPUS:-2} # visd starts as many threads as this allows
  environment:
    VISD_STATE: redis://:${VALKEY_PASSWORD:?make one with `openssl rand -hex 24`}@valkey:6379
    VISD_LOG_FORMAT: json
    VISD_LOG_REQUESTS: failed
  # They share one file of keys, which the first to start makes, and one download of the model.
  volumes: ["keys:/var/lib/visd", "models:/var/cache/visd"]
  networks: [default, store]
  stop_grace_period: 30s # longer than --drain-timeout-s
  depends_on:
    valkey: {condition: service_healthy}

services:
  visd-1: *replica
  visd-2: *replica
  visd-3: *replica

  nginx:
    <<: *hardened
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/nginx.conf, -g, "daemon off;"]
    ports: ["${VISD_PUBLISH:-127.0.0.1:8080}:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: ["/tmp:mode=1777"]
    # nginx looks the names up once, so it starts again when a replica is replaced.
    depends_on:
      visd-1: &ready {condition: service_healthy, restart: true}
      visd-2: *ready
      visd-3: *ready

  valkey:
    <<: *hardened
    image: valkey/valkey:8-alpine
    user: valkey
    command:
      - valkey-server
      - --requirepass
      - ${VALKEY_PASSWORD}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 1m
    volumes: ["sessions:/data"]
    networks: [store]

networks:
  store: {internal: true}

volumes:
  keys:
  models:
  sessions:
