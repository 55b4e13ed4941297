# Deployments of one study to three kinds of work pool. docs/deployment.md walks through them.
#
#   export LESIONWISE_STUDY=s3://my-bucket/study.yaml LESIONWISE_OUT=s3://my-bucket/results
#   prefect deploy --prefect-file deployments/prefect.yaml --name process
#
# Credentials belong in a role or in the pool (see pass_credentials.py), never in this file or in parameters.
name: lesionwise

# The flow comes from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  common: &common
    entrypoint: lesionwise.flows.study.run_study
    parameters:
      study: "{{ $LESIONWISE_STUDY }}"
      out: "{{ $LESIONWISE_OUT }}"
      scheduler: "{{ $LESIONWISE_SCHEDULER }}"   # if unset, each run starts its own Dask workers
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit: 1
  no_telemetry: &no_telemetry
    DO_NOT_TRACK: "1"
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - name: process
    <<: *common
    work_pool:
      name: lesionwise-process
      job_variables:
        env: *no_telemetry

  - name: docker
    <<: *common
    work_pool:
      name: lesionwise-docker
      job_variables:
        image: "{{ $LESIONWISE_IMAGE }}"
        auto_remove: true
        env: *no_telemetry

  - name: kubernetes
    <<: *common
    work_pool:
      name: lesionwise-kubernetes
      job_variables:
        image: "{{ $LESIONWISE_IMAGE }}"
        service_account_name: lesionwise
        finished_job_ttl: 3600
        env: *no_telemetry
