#!/bin/sh
# Makes a Debian base image with Python, under the given name, where no image registry is in reach.
set -eu
name=$1
if buildah inspect --type image "$name" >/dev/null 2>&1; then
  exit
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mmdebstrap --quiet --variant=essential --include=python3,python3-venv,ca-certificates \
  bookworm "$work/root.tar"
container=$(buildah from scratch)
buildah add --quiet "$container" "$work/root.tar" /
buildah commit --quiet --rm "$container" "$name"
