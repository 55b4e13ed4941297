# Prefect on PostgreSQL, a worker, a Dask cluster and SeaweedFS, running one study each night.
# docs/deployment.md says how to start it. Services listen on the private network; the host sees loopback only.
name: lesionwise

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose an access key for the bucket}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret key for the bucket}

x-environment: &environment
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  PREFECT_API_URL: http://prefect:4200/api
  # Loopback is open to everyone on a shared machine, and the server holds patient IDs and can start flows.
  PREFECT_API_AUTH_STRING: &prefect-login lesionwise:${PREFECT_PASSWORD:-${S3_SECRET_KEY}}

x-lesionwise: &lesionwise
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  restart: unless-stopped
  environment: *environment

x-study: &study ${STUDY_DIR:?name the folder that holds study.yaml}:/study:ro

x-health: &health
  interval: 10s
  start_period: 3m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]

  prefect:
    <<: *lesionwise
    command: [prefect, server, start, --host, 0.0.0.0]
    ports: ["127.0.0.1:4200:4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *prefect-login
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_UI_STATIC_DIRECTORY: /home/lesionwise/ui
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]

  # Only SeaweedFS's S3 port asks for a key, and it opens a gRPC port that does not on the same address.
  # So all of SeaweedFS stays on a loopback that it shares with this relay, which passes on the S3 port alone.
  s3:
    <<: *lesionwise
    command: [socat, "TCP-LISTEN:8333,fork,reuseaddr,nodelay,backlog=256", "TCP:127.0.0.1:8334,nodelay"]
    environment: {}
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8333/healthz').raise_for_status()"]

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    network_mode: service:s3
    command: >
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -s3 -s3.port=8334 -s3.port.iceberg=0 -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    volumes: ["seaweedfs:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  dask-scheduler:
    <<: *lesionwise
    command: [dask, scheduler, --no-dashboard]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8787/health').raise_for_status()"]

  dask-worker:
    <<: *lesionwise
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard, --dashboard-address, ":8790"]
    deploy:
      replicas: ${DASK_WORKERS:-2}
    volumes: [*study, "kernels:/home/lesionwise"]
    depends_on:
      dask-scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8790/health').raise_for_status()"]

  # Runs once: makes the bucket, the work pool and the nightly deployment.
  set-up:
    <<: *lesionwise
    restart: "no"
    environment:
      <<: *environment
      LESIONWISE_STUDY: /study/study.yaml
      LESIONWISE_OUT: s3://lesionwise/results
      LESIONWISE_SCHEDULER: tcp://dask-scheduler:8786
    command:
      - sh
      - -ec
      - |
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('lesionwise', exist_ok=True)"
        prefect work-pool create lesionwise-process --type process --overwrite
        prefect --no-prompt deploy --prefect-file /opt/lesionwise/prefect.yaml --name process
    depends_on:
      prefect: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

  worker:
    <<: *lesionwise
    command: [prefect, worker, start, --pool, lesionwise-process, --with-healthcheck]
    volumes: [*study, "kernels:/home/lesionwise"]
    depends_on:
      set-up: {condition: service_completed_successfully}
      dask-worker: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/health').raise_for_status()"]

volumes:
  postgres:
  seaweedfs:
  kernels:
