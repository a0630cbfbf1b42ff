#!/bin/sh
# Migrates, deploys chart/ and tests it on each member, with rights in the namespace shop alone.
#   pipeline.sh CONFIG [OPTIONS FOR HELM]
set -eu

config=${1:?usage: pipeline.sh CONFIG [OPTIONS FOR HELM]}
shift

# If Helm fails, the push has no input, and fails too.
helm template shop "$(dirname "$0")/chart" --namespace shop "$@" |
  karmadad push -f - --config "$config" --name shop -n shop --namespaced --all-clusters \
    --prune --wait --timeout 5m --junit "${REPORT:-karmadad-junit.xml}"
