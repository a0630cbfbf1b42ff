#!/bin/sh
# Deploys manifests/ into a namespace of its own, waits for the smoke test, and cleans up however that went.
#   deploy.sh CONFIG [NAME]
set -eu

KARMADAD_CONFIG=${1:?usage: deploy.sh CONFIG [NAME]}
export KARMADAD_CONFIG
name=${2:-preview}
manifests=$(dirname "$0")/manifests

karmadad plan -f "$manifests" --name "$name" -n "$name"

trap 'karmadad push --name "$name" --delete' EXIT
karmadad push -f "$manifests" --name "$name" -n "$name" --wait --timeout 5m --junit "${REPORT:-karmadad-junit.xml}"
