#!/bin/sh
# Gitea from conda-forge, for the tests of pull requests in test/full/coding. They start a server of their own from it.
set -eu
[ -x .build-gitea/bin/gitea ] && exit
if ! command -v micromamba >/dev/null; then
  echo "Install micromamba, with which this script gets Gitea from conda-forge." >&2
  exit 1
fi
micromamba create --yes --quiet --prefix "$PWD/.build-gitea" --override-channels --channel conda-forge gitea=1.25
