# docker compose up                                                 the service, at http://localhost:8000
# docker compose --profile monitoring up                            with Prometheus, at http://localhost:9090
# docker compose -f compose.yaml -f docker/compose.gpu.yaml up      on an NVIDIA GPU
# docker compose -f compose.yaml -f docker/compose.dicom.yaml up    with the DICOM node
# docker compose exec scanside cat /var/lib/scanside/api-key        the key that it made
#
# SCANSIDE_* settings go in scanside.env, beside this file.
name: scanside

services:
  scanside:
    image: scanside:0.1.0
    pull_policy: build
    build:
      context: .
      dockerfile: docker/Dockerfile
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:8000:8000
    env_file:
      - path: scanside.env
        required: false
    volumes:
      - state:/var/lib/scanside
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    # Uploads live in memory only, so neither swap nor a core dump may carry them to a disk.
    mem_limit: ${MEMORY_LIMIT:-16g}
    memswap_limit: ${MEMORY_LIMIT:-16g}
    ulimits:
      core: 0
    stop_grace_period: 30s
    restart: unless-stopped
    logging:
      driver: local

  prometheus:
    profiles: [monitoring]
    image: docker.io/prom/prometheus:v3.5.0
    depends_on:
      scanside:
        condition: service_healthy
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - state:/var/lib/scanside:ro # For the key. Both run as the same user.
      - metrics:/prometheus
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped

volumes:
  state:
  metrics:
