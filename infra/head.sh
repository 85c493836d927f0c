#!/bin/sh
# Serves the Dagster UI and the console beside a Ray head. The arguments are those of `prowl up`.
# The first start makes the workspace from PROWL_SETTINGS, which are the arguments of `prowl init`.
set -euf

tries=0
# `prowl init` refuses a cluster that is too small, so this also waits for the workers.
# shellcheck disable=SC2086
until [ -e "$PROWL_WORKSPACE/workspace.json" ] || prowl init $PROWL_SETTINGS; do
  [ $((tries += 1)) -lt 40 ] || exit 1
  sleep 5
done
exec prowl up "$@"
