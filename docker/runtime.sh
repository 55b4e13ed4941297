#!/bin/sh
# The second stage, on a clean Debian: what /opt/lesionwise needs to run, and no compiler.
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install --yes --no-install-recommends ca-certificates python3 socat tzdata
rm -rf /var/lib/apt/lists/*
useradd --create-home --uid 1000 lesionwise
