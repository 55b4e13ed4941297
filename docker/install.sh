#!/bin/sh
# The image's install steps, for a clean Debian: install.sh SOURCE_FOLDER
set -eu
export DEBIAN_FRONTEND=noninteractive
source=$1
prefix=/opt/lesionwise

apt-get update
apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv python3-dev gcc libc6-dev
python3 -m venv $prefix
$prefix/bin/pip install --no-cache-dir --constraint "$source/requirements.lock" "$source"

# A run leaves the compiled kernels beside their source, and shows that the install works.
scratch=$(mktemp -d)
HOME=$scratch $prefix/bin/lesionwise demo --out "$scratch/demo"

apt-get purge --yes --auto-remove python3-dev gcc libc6-dev
rm -rf "$scratch" /var/lib/apt/lists/*
useradd --create-home --uid 1000 lesionwise
