# One node, with its sessions in SQLite. `docker compose logs` shows the key that it makes.
name: visd

services:
  visd:
    image: visd
    build: ..
    pull_policy: never
    ports: ["${VISD_PUBLISH:-127.0.0.1:8080}:8080"]
    environment:
      VISD_LOG_FORMAT: json
      VISD_LOG_REQUESTS: failed
    volumes: ["state:/var/lib/visd", "models:/var/cache/visd"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s # longer than --drain-timeout-s

volumes:
  state:
  models:
