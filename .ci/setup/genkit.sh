#!/bin/sh
# Genkit, for the test of examples/marketplace/genkit-tool.ts. Its optional packages are for Google Cloud.
set -eu
cd test/full/genkit
npm ls --omit=optional >/dev/null 2>&1 || npm ci --no-audit --no-fund --ignore-scripts --omit=optional
