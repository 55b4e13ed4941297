"""Prefect tasks and Dask jobs: retries, caching and monitoring around the library."""
