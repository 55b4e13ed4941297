#!/bin/sh
# `make image-test`: build the image, then run the demo and one deployment in it, as the image's own user.
set -eu
cd "$(dirname "$0")/.."
engine=${ENGINE:-$(docker info > /dev/null 2>&1 && echo docker || echo buildah)}
if [ "$engine" = docker ]; then
  docker build -f docker/Dockerfile -t lesionwise-test .
  docker run --rm --init --network none lesionwise-test sh -c "$(cat docker/inside.sh)"
else
  # These two settings need no daemon, overlay filesystem or namespaces of its own.
  export STORAGE_DRIVER="${STORAGE_DRIVER:-vfs}" BUILDAH_ISOLATION="${BUILDAH_ISOLATION:-chroot}"
  buildah build -f docker/Dockerfile -t lesionwise-test .
  container=$(buildah from --pull-never lesionwise-test)
  trap 'buildah rm "$container" > /dev/null' EXIT
  buildah run "$container" sh -c "$(cat docker/inside.sh)"
fi
