#!/usr/bin/env bash
# Installs two releases of the official Python SDK for the tests in test/full, each in a virtual environment of its own.
set -euo pipefail

if ! python3 -c 'import ensurepip' 2>/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq python3 python3-venv
fi

install() {
  local venv=$1 version=$2
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "a2a-sdk[http-server,grpc,signing]==$version" uvicorn
}

install .venv-a2a1 1.4.1
install .venv-a2a03 0.3.26
