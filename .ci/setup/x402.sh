#!/bin/sh
# anvil and solc, for the payments in test/full/x402. anvil's binary is a package of its own, so no script need run.
set -eu
cd test/full/x402
npm ls >/dev/null 2>&1 || npm ci --no-audit --no-fund --ignore-scripts
