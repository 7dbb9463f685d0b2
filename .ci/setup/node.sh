#!/bin/sh
# Node 20 and 24 for test/full/package, each with better-sqlite3 built once, so that no install there compiles it.
set -eu
root=$PWD
version=$(node -p "require('better-sqlite3/package.json').version")
own_abi=$(node -p process.versions.modules)

for major in 20 24; do
  mkdir -p "$root/.build-node/$major" "$root/.build-node/prebuilds"
  cd "$root/.build-node/$major"
  [ -f package.json ] || echo '{}' >package.json
  [ -x node_modules/node/bin/node ] || npm install --no-audit --no-fund "node@$major"
  bin=$PWD/node_modules/node/bin
  abi=$("$bin/node" -p process.versions.modules)
  # The name under which better-sqlite3's installer looks for it.
  prebuild=$root/.build-node/prebuilds/better-sqlite3-v$version-node-v$abi-$(node -p 'process.platform + "-" + process.arch').tar.gz
  [ -f "$prebuild" ] && continue

  built=$root/node_modules/better-sqlite3
  if [ "$abi" != "$own_abi" ]; then
    headers=$(find "$PWD/node_modules" -path '*/include/node/node.h' | head -n 1)
    mkdir -p sqlite && cd sqlite && echo '{}' >package.json
    # It only has to work, and most of the compiler's time would go into making it fast.
    CFLAGS=-O0 CXXFLAGS=-O0 PATH=$bin:$PATH npm_config_nodedir=${headers%/include/node/node.h} \
      npm install --no-audit --no-fund "better-sqlite3@$version"
    built=$PWD/node_modules/better-sqlite3
  fi
  tar -czf "$prebuild.partial" -C "$built" build/Release/better_sqlite3.node
  mv "$prebuild.partial" "$prebuild"
done
