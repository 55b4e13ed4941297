# A Prefect server, and a study that re-runs each night.
#
#   STUDY_DIR=/path/to/study docker compose -f docker/compose.yaml up --build
#
# STUDY_DIR holds study.yaml and what it refers to. Results go to the `home` volume unless OUT is s3://...
name: lesionwise

x-image: &image
  image: lesionwise
  init: true
  restart: unless-stopped

services:
  prefect:
    <<: *image
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # It listens on the container's own network; the host exposes it on loopback alone.
    command: [prefect, server, start, --host, 0.0.0.0]
    ports: ["127.0.0.1:4200:4200"]
    environment:
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_UI_STATIC_DIRECTORY: /home/lesionwise/ui
    volumes: ["prefect:/home/lesionwise"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 2m

  study:
    <<: *image
    pull_policy: never
    command: [lesionwise, serve, /study/study.yaml, --cron, "${CRON:-0 2 * * *}", --out, "${OUT:-results}"]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      # No value: taken from your shell if set there.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
    volumes:
      - ${STUDY_DIR:-../studies}:/study:ro
      - home:/home/lesionwise
    depends_on:
      prefect:
        condition: service_healthy

volumes:
  prefect:
  home:
