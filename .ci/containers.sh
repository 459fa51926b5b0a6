#!/usr/bin/env bash
# To be sourced by a slow check that needs containers. It ends the check if there is no engine.
if ! docker info >/dev/null 2>&1; then
    echo "SKIPPED: no Docker engine answers."
    exit 0
fi
images=$(.ci/stand-ins)
eval "$images"
if ! docker compose version >/dev/null 2>&1; then
    export DOCKER_CONFIG=$PWD/target/ci/docker DOCKER_BUILDKIT=0
fi
