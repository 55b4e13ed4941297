#!/bin/sh
# The first stage, on a clean Debian: build SOURCE_FOLDER into /opt/lesionwise.
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update
# PyRadiomics is C. On ARM, scikit-survival has no wheel, and is C++.
apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv python3-dev gcc g++ libc6-dev
python3 -m venv /opt/lesionwise
/opt/lesionwise/bin/pip install --no-cache-dir --constraint "$1/requirements.lock" "$1"
cp "$1/deployments/prefect.yaml" /opt/lesionwise/
