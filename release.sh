#!/usr/bin/env bash
# Builds dist/gmap-VERSION-TARGET.tar.gz for this machine, and prints its path.
set -euo pipefail
cd "$(dirname "$0")"

cargo build --release --locked --package gmap --package '*service'
built=${CARGO_TARGET_DIR:-target}/release
name=gmap-$("$built/gmap" --version | cut -d' ' -f2)-$(rustc --print host-tuple)
rm -rf "dist/$name"
mkdir -p "dist/$name"
cp -R "$built"/{gmap,userservice,bidservice} README.md docs postman "dist/$name/"
tar -C dist -czf "dist/$name.tar.gz" "$name"
rm -rf "dist/$name"
echo "$PWD/dist/$name.tar.gz"
