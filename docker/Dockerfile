# From the repository's root: docker build -f docker/Dockerfile -t lesionwise .
FROM debian:bookworm-slim AS build
COPY . /src
RUN sh /src/docker/build.sh /src

FROM debian:bookworm-slim
COPY docker/runtime.sh /tmp/
RUN sh /tmp/runtime.sh
COPY --from=build /opt/lesionwise /opt/lesionwise
ENV PATH=/opt/lesionwise/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
# Apptainer passes in the host's variables, unless the image sets them. These would name the host's files.
ENV PYTHONPATH="" PYTHONHOME="" SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
USER 1000
WORKDIR /home/lesionwise
CMD ["lesionwise", "--help"]
