#!/usr/bin/env bash
# Builds and starts GMAP: with Docker Compose if an engine answers, else as local processes.
set -euo pipefail
cd "$(dirname "$0")"

run_without_docker() {
    echo "$1, so GMAP runs as local processes." >&2
    if ! command -v cargo >/dev/null; then
        echo "That needs Rust (https://rustup.rs). Install either Rust or Docker, and run this again." >&2
        exit 2
    fi
    exec cargo run -- up --userservice-port "${USERSERVICE_PORT:-8080}" --bidservice-port "${BIDSERVICE_PORT:-8081}"
}

command -v docker >/dev/null || run_without_docker "Docker is not installed"
docker info >/dev/null 2>&1 || run_without_docker "Docker is not started, or you may not use it"
if docker compose version >/dev/null 2>&1; then
    compose=(docker compose)
elif command -v docker-compose >/dev/null; then
    compose=(docker-compose)
else
    run_without_docker "Docker has no Compose"
fi

services=$("${compose[@]}" config --services | grep -e '-app$' | sort -r)

# The services do not run as root, and read their application.yml from the checkout.
unreadable=()
for service in $services; do
    folder=${service%-app}
    [ -z "$(find "$folder" -maxdepth 1 \( -name "$folder" ! -perm -005 -o -name 'application*' ! -perm -004 \))" ] || unreadable+=("$folder")
done
if [ "${#unreadable[@]}" -gt 0 ]; then
    echo "The containers cannot read their settings, since only you may. Run this, and try again:" >&2
    echo "    chmod -R o+rX ${unreadable[*]}" >&2
    exit 2
fi

start() {
    # One by one, since Compose without buildx would compile the shared stage for every image at once.
    for service in $services; do
        "${compose[@]}" build "$service" || return
    done
    "${compose[@]}" up --detach
}

if ! start; then
    echo "Compose failed. If a port is taken, set USERSERVICE_PORT or BIDSERVICE_PORT; to do without Docker: cargo run" >&2
    exit 1
fi

# Compose 1.29 has no `up --wait`.
deadline=$((SECONDS + 120))
for service in $services; do
    container=$("${compose[@]}" ps --all --quiet "$service")
    until [ "$(docker inspect --format '{{.State.Health.Status}}' "$container")" = healthy ]; do
        if [ "$SECONDS" -ge "$deadline" ] || [ "$(docker inspect --format '{{.State.Restarting}}' "$container")" = true ]; then
            "${compose[@]}" logs --tail 20 "$service" >&2
            echo "$service did not become healthy." >&2
            exit 1
        fi
        sleep 0.5
    done
done

echo
echo "GMAP is up."
for service in $services; do
    name=${service%-app}
    port=$(docker port "$("${compose[@]}" ps --quiet "$service")" | sed -n '1s/.*://p')
    printf '  %-12s Swagger http://localhost:%s/%s/swagger-ui.html\n' "$name" "$port" "$name"
    printf '  %-12s monitor http://localhost:%s/%s/admin/monitor\n' "" "$port" "$name"
done
echo "Follow the log:  ${compose[*]} logs -f bidservice-app"
echo "Stop it all:     ${compose[*]} down"
