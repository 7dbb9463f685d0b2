#!/bin/sh
# The four real coding agents and bubblewrap, for the tests in test/full/coding-agents.
set -eu
if ! { command -v bwrap && command -v ps && command -v git; } >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends bubblewrap git procps
fi
cd test/full/coding-agents
npm ls >/dev/null 2>&1 && [ -d node_modules ] || npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
