#!/usr/bin/env bash
# Measures the services on loopback: release build, durable commits, `production` profile.
#     benchmarks/services.sh [start-up] [rates] [tokens] [crowds] [neighbours] [skew] [sizes] [backlog] [takeover] [soak]     (default: all)
# It needs Linux, wrk, pgbench, psql, curl, jq, openssl and python3. RUN_SECONDS is the length of one measurement,
# and PROFILE another profile.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -n "${GMAP:-}" ] || cargo build --release --quiet
gmap=${GMAP:-$PWD/target/release/gmap}
unset GMAP
ulimit -n 10000
seconds=${RUN_SECONDS:-5}
users=http://127.0.0.1:18080/userservice
bids=http://127.0.0.1:18081/bidservice
export GMAP_ADMIN_TOKEN=benchmark

work=$(mktemp -d)
cd "$work"
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
echo 'gmap.throttle: { tenant.hard: 1000000/s, address.hard: 1000000/s }' >limits.yml
"$gmap" up --data-dir data --profile "${PROFILE:-production}" --config limits.yml --userservice-port 18080 --bidservice-port 18081 >log &
system=$!
timeout 60 sh -c 'until grep -qs "GMAP is up" log; do sleep 0.1; done'
PGPORT=$(sed -n 4p data/postgres/data/postmaster.pid) PGPASSWORD=$(<data/postgres/password)
export PGPORT PGPASSWORD PGHOST=127.0.0.1 PGUSER=postgres PGDATABASE=bidservice

fail() { echo "$1" >&2 && exit 1; }
tell() { "$gmap" "$1" "$2" --data-dir data >/dev/null; }
sql() { psql --no-psqlrc --quiet --tuples-only --no-align --set=ON_ERROR_STOP=on "${@/#/--command=}"; }
api() { curl --silent --show-error --fail --header 'content-type: application/json' --header "authorization: Bearer $GMAP_ADMIN_TOKEN" "$@"; }
breaker() { api "$bids/actuator/circuitbreakers/bidservice" --data "{\"updateState\":\"$1\"}" >/dev/null; }
megabytes() { awk -v field="$2:" '$1 == field { printf "%.1f", $2 / 1024 }' "/proc/$(pgrep --parent "$system" --full "serve $1")/status"; }
peak_memory() { echo "Peak memory: userservice $(megabytes userservice VmHWM) MB, bidservice $(megabytes bidservice VmHWM) MB"; }
ratio() { awk -v a="$1" -v b="$2" 'BEGIN { printf "%.2f", a / b }'; }
median() { sort -n | sed -n 2p; }
now_ms() { date +%s%3N; }

# script NAME METHOD PATH [BODY [PREFER]] writes a wrk script. %d stands for a number from 1 to wrk's argument.
script() {
    cat >"$1.lua" <<LUA
function init(arguments) highest = tonumber(arguments[1]) end
function request()
  local number, headers = math.random(highest), { ["content-type"] = "application/json", prefer = "${5:-none}" }
  return wrk.format("$2", string.format("/bidservice$3", number), headers, string.format('${4:-}', number))
end
LUA
}
script shortcut POST /bid '{"bidname":"roof","tenant":{"tenantId":"t%d","realm":"eu"}}'
script lookup POST /bid '{"bidname":"roof","tenant":{"tenantId":"t%d"}}'
script deferred POST /bid '{"bidname":"roof","tenant":{"tenantId":"t%d"}}' respond-async
script keyed POST /bid '{"bidname":"roof","tenant":{"tenantId":"t%d","realm":"eu"}}'
sed -i 's/^  return/  sent = (sent or os.time() * 1e6) + 1; headers["idempotency-key"] = string.format("%d", sent)\n&/' keyed.lua
script read GET /bid/%d
script list GET '/bid?tenantId=t%d&bidstatus=won'

# rate SCRIPT CONNECTIONS HIGHEST prints requests a second, all of which must succeed.
rate() {
    wrk --threads 1 --connections "$2" --duration "$seconds" --script "$1.lua" "$bids" -- "$3" >wrk.out
    if grep -E 'Non-2xx|Socket errors' wrk.out >&2; then fail "Some requests of $1 failed."; fi
    awk '/^Requests\/sec/ { printf "%.0f\n", $2 }' wrk.out
}

empty() { sql "TRUNCATE bids, idempotency_keys RESTART IDENTITY" CHECKPOINT; }

start_up() {
    echo "| Service | Ready after its start, ms | Ready after Postgres, ms | Idle, MB |"
    for name in userservice bidservice; do
        url=$users
        [ "$name" = userservice ] || url=$bids
        for _ in 1 2 3; do
            tell stop "$name"
            began=$(now_ms) && tell start "$name" && echo $(($(now_ms) - began)) >>"$name.own"
            tell stop "$name" && tell stop postgres && tell start "$name" && tell start postgres
            began=$(now_ms)
            until api "$url/actuator/health/readiness" >/dev/null 2>&1; do sleep 0.01; done
            echo $(($(now_ms) - began)) >>"$name.after"
        done
        sleep 5
        echo "| $name | $(median <"$name.own") | $(median <"$name.after") | $(megabytes "$name" VmRSS) |"
    done
}

rates() {
    sql "CREATE TABLE plain (id bigserial PRIMARY KEY, tenant text, name text, time timestamptz DEFAULT now())" "CREATE INDEX ON plain (tenant, id)"
    printf '%s\n' '\set n random(1, 1000)' "INSERT INTO plain (tenant, name) VALUES ('t' || :n, 'roof');" >insert.sql
    local cases=(shortcut:1 shortcut:1000 keyed:1 lookup:1 lookup:1000)
    rm -f ./*.rate
    for _ in 1 2 3; do
        empty && pgbench --no-vacuum --protocol prepared --client 64 --time "$seconds" --file insert.sql |
            awk '/^tps/ { printf "%.0f\n", $3 }' >>pgbench.rate
        for case in lookup:1000 lookup:1 keyed:1 shortcut:1 shortcut:1000; do
            empty && rate "${case%:*}" 64 "${case#*:}" >>"$case.rate"
            [ "$(sql "SELECT count(*) FROM bids WHERE tenant_check = 'stale'")" = 0 ] || fail "Some bids were stale."
        done
    done
    echo "| Case:tenants, at 64 connections | A second | × pgbench |"
    for case in pgbench "${cases[@]}"; do
        echo "| $case | $(median <"$case.rate") | $(ratio "$(median <"$case.rate")" "$(median <pgbench.rate)") |"
    done
    peak_memory
}

base64url() { basenc --base64url --wrap 0 | tr -d =; }

# token CLAIM VALUE signs one with RS256.
token() {
    local signed
    signed=$(printf '{"alg":"RS256"}' | base64url).$(printf '{"aud":"gmap","exp":4000000000,"%s":"%s"}' "$1" "$2" | base64url)
    echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign key.pem | base64url)"
}

restart_with() {
    cat raised.yml "$1" >limits.yml
    for name in userservice bidservice; do tell stop "$name" && tell start "$name"; done
}

# Each of 1,000 tenants has its own token. Runs with and without authentication take turns.
tokens() {
    mkdir -p keys && openssl genrsa -out key.pem 2048 2>/dev/null
    modulus=$(openssl rsa -in key.pem -noout -modulus | cut -d= -f2 | basenc --base16 --decode | base64url)
    echo "{\"keys\":[{\"kty\":\"RSA\",\"e\":\"AQAB\",\"n\":\"$modulus\"}]}" >keys/index.html
    python3 -m http.server --bind 127.0.0.1 --directory keys 18082 >/dev/null 2>&1 &
    local provider=$!
    for number in $(seq 1000); do token tenant "t$number"; done >tokens.txt
    printf '%s\n' "spring.security.oauth2.resourceserver.jwt: { jwk-set-uri: 'http://127.0.0.1:18082/', audiences: gmap }" \
        "gmap.userservice.headers.Authorization: Bearer $(token scope gmap:lookup)" >on.yml
    for case in shortcut lookup; do
        { echo 'tokens = {}; for line in io.lines("tokens.txt") do table.insert(tokens, "Bearer " .. line) end'
          sed 's/^  return/  headers.authorization = tokens[number]\n&/' "$case.lua"; } >"$case-on.lua"
        cp "$case.lua" "$case-off.lua"
    done
    cp limits.yml raised.yml && : >off.yml && rm -f ./*.rate
    for state in off on on off on off; do
        restart_with "$state.yml"
        seconds=2 rate "lookup-$state" 64 1000 >/dev/null
        empty && rate "shortcut-$state" 64 1000 >>"shortcut:1000-$state.rate"
        empty && rate "lookup-$state" 64 1 >>"lookup:1-$state.rate"
    done
    kill "$provider"
    echo "| Case:tenants | Without tokens | With | Ratio |"
    for case in shortcut:1000 lookup:1; do
        off=$(median <"$case-off.rate") on=$(median <"$case-on.rate")
        echo "| $case | $off | $on | $(ratio "$on" "$off") |"
    done
}

# flood SCRIPT CONNECTIONS HIGHEST PROBE... runs wrk, whose requests may fail, and PROBE meanwhile.
# Each run of PROBE leaves its status and its seconds in a line of `probes`.
flood() {
    wrk --threads 1 --connections "$2" --duration $((seconds * 2)) --timeout 30 --script "$1.lua" "$bids" -- "$3" >wrk.out &
    local load=$!
    : >probes
    while kill -0 "$load" 2>/dev/null; do
        "${@:4}" --output /dev/null --write-out '%{http_code} %{time_total}\n' >>probes 2>/dev/null || true
        sleep 0.05
    done
    wait "$load"
}

probed() {
    sort -k2 -n probes | awk '{ good += $1 < 300; ms[NR] = $2 * 1000 }
        END { printf "%d of %d | %.1f | %.0f", good, NR, ms[int((NR + 1) / 2)], ms[NR] }'
}

crowds() {
    echo "| Live lookups: connections | Bids a second | Slowest answer | Probes that succeeded | Their median, ms | Their slowest, ms |"
    for connections in 16 64 256 1024 4000; do
        empty && flood lookup "$connections" 10 api "$bids/actuator/health/readiness"
        goodput=$(awk '/requests in/ { all = $1; time = $4 + 0 } /Non-2xx/ { bad = $NF } END { printf "%.0f", (all - bad) / time }' wrk.out)
        echo "| $connections | $goodput | $(awk '$1 == "Latency" { print $4 }' wrk.out) | $(probed) |"
        sleep 4
    done
    peak_memory
}

quiet_bid() { api "$bids/bid" --header "idempotency-key: $SRANDOM" --data '{"bidname":"roof","tenant":{"tenantId":"t2"}}' "$@"; }

neighbours() {
    echo "| The neighbour | Quiet bids that succeeded | Their median, ms | Their slowest, ms |"
    api "$users/tenant" --data "{\"tenantId\":\"large1\",\"tenantConfig\":\"$(head -c 7500 /dev/urandom | base64 -w0)\"}" >/dev/null
    script large POST /bid '{"bidname":"roof","tenant":{"tenantId":"large%d"}}'
    script pages GET '/bid?tenantId=large%d&limit=500'
    empty && rate large 16 1 >/dev/null
    echo "A bid of that tenant takes $(sql "SELECT pg_total_relation_size('bids') / count(*) FROM bids") bytes."
    mv limits.yml raised.yml && touch limits.yml && api --request POST "$bids/actuator/refresh" >/dev/null
    for _ in $(seq 50); do quiet_bid --output /dev/null --write-out '%{http_code} %{time_total}\n' && sleep 0.05; done >probes
    echo "| none | $(probed) |"
    flood lookup 512 1 quiet_bid && echo "| ignores its 429s over 512 connections | $(probed) |"
    flood pages 64 1 quiet_bid && echo "| reads pages with a large config over 64 | $(probed) |"
    mv raised.yml limits.yml && api --request POST "$bids/actuator/refresh" >/dev/null
}

# t1 owns the newest 15% of a million bids, all new and live. The others' are won and stale.
skew() {
    empty && sql "INSERT INTO bids (tenant_id, bidname, bidstatus, tenant, tenant_check)
        SELECT CASE WHEN n > 850000 THEN 't1' ELSE 't' || n % 99 + 2 END, 'roof', CASE WHEN n > 850000 THEN 'new' ELSE 'won' END,
            '$tenant', CASE WHEN n > 850000 THEN 'live' ELSE 'stale' END FROM generate_series(1, 1000000) AS n" "ANALYZE bids"
    echo "| Filter | Slowest of ten, ms |"
    for filter in tenantId=t1 'tenantId=t1&bidstatus=won' 'tenantId=t1&tenantCheck=stale' bidstatus=new tenantCheck=live \
        'bidstatus=won&tenantCheck=live' 'tenantId=t1&bidstatus=new&tenantCheck=stale'; do
        for _ in $(seq 11); do api "$bids/bid?$filter" --output /dev/null --write-out '%{time_total}\n'; done |
            tail -n 10 | sort -n | awk -v filter="$filter" 'END { printf "| %s | %.1f |\n", filter, $1 * 1000 }'
    done
}

# The two tables take turns under the name bids, so that a busy moment does not fall on one of them.
sizes() {
    sql "ALTER TABLE bids RENAME TO bids_aside"
    for size in 100000 1000000; do
        sql "CREATE TABLE bids_$size (LIKE bids_aside INCLUDING ALL)" "ALTER TABLE bids_$size OWNER TO bidservice" \
            "INSERT INTO bids_$size (tenant_id, bidname, bidstatus, tenant, tenant_check)
             SELECT 't' || n % 100 + 1, 'roof', CASE WHEN random() < 0.1 THEN 'won' ELSE 'new' END, '$tenant', 'live'
             FROM generate_series(1, $size) AS n" "VACUUM ANALYZE bids_$size" CHECKPOINT
    done
    echo "| Case | Connections | At 100,000 | At 1,000,000 | Ratio |"
    for connections in 16 64; do
        for case in read list lookup; do
            rm -f ./*.rate
            for size in 100000 1000000 1000000 100000 100000 1000000; do
                highest=100
                [ "$case" != read ] || highest=$size
                sql "ALTER TABLE bids_$size RENAME TO bids"
                rate "$case" "$connections" "$highest" >>"$size.rate"
                sql "DELETE FROM bids WHERE id > $size" "ALTER TABLE bids RENAME TO bids_$size"
            done
            small=$(median <100000.rate) large=$(median <1000000.rate)
            echo "| ${case/lookup/create} | $connections | $small | $large | $(ratio "$large" "$small") |"
        done
    done
    sql "DROP TABLE bids_100000, bids_1000000" "ALTER TABLE bids_aside RENAME TO bids"
}

pending() { sql "SELECT count(*) FROM bids WHERE tenant_check = 'pending'"; }

backlog() {
    empty && tell stop userservice && api --request DELETE "$bids/actuator/caches"
    while [ "$(pending)" -lt 10000 ]; do seconds=1 rate deferred 16 100 >/dev/null; done
    sleep 1
    count=$(pending) && tell start userservice && began=$(now_ms)
    while [ "$(pending)" != 0 ]; do sleep 0.1; done
    calls=$(api "$users/actuator/metrics/http.server.requests?tag=uri:/tenant/%7BtenantId%7D" | jq '.measurements[0].value')
    echo "$count pending bids of 100 tenants settled $(($(now_ms) - began)) ms after userservice's return, with $calls calls to it."
}

takeover() {
    empty && api --request DELETE "$bids/actuator/caches"
    pkill -STOP --parent "$system" --full "serve userservice"
    api "$bids/bid" --header 'prefer: respond-async' --data '{"bidname":"roof","tenant":{"tenantId":"t1"}}' >/dev/null
    until [ "$(sql "SELECT count(locked_by) FROM graphile_worker.jobs WHERE key = 'check-pending-bids:t1'")" = 1 ]; do sleep 0.05; done
    tell kill bidservice && began=$(now_ms)
    pkill -CONT --parent "$system" --full "serve userservice"
    tell start bidservice
    while [ "$(pending)" != 0 ]; do sleep 0.1; done
    echo "A job whose worker was killed was done $(($(now_ms) - began)) ms later."
}

# Ten minutes at full load. Each minute has one outage of userservice, or every third one of Postgres.
soak() {
    empty
    wrk --threads 1 --connections 64 --duration 600 --script deferred.lua "$bids" -- 100 >soak.out &
    load=$!
    echo "| Minute | userservice, MB | bidservice, MB |"
    for minute in $(seq 10); do
        began=$SECONDS && sleep 20
        if [ $((minute % 3)) = 0 ]; then
            tell kill postgres && sleep 10 && tell start postgres
        else
            # Frozen rather than stopped, so that its own memory has ten minutes to grow.
            pkill -STOP --parent "$system" --full "serve userservice" && sleep 10
            pkill -CONT --parent "$system" --full "serve userservice"
        fi
        sleep $((began + 59 - SECONDS))
        echo "| $minute | $(megabytes userservice VmRSS) | $(megabytes bidservice VmRSS) |"
    done
    wait "$load"
    grep -E 'requests in|Non-2xx|Socket errors' soak.out
    peak_memory
}

for number in $(seq 1000); do
    tenant=$(api "$users/tenant" --data "{\"tenantId\":\"t$number\",\"organizationName\":\"Acme\",\"realm\":\"eu\"}")
done
[ $# -gt 0 ] || set -- start-up rates tokens crowds neighbours skew sizes backlog takeover soak
for part in "$@"; do
    printf '\n== %s\n' "$part"
    case $part in
    start-up) start_up ;;
    rates | tokens | crowds | neighbours | skew | sizes | backlog | takeover | soak) "$part" ;;
    *) fail "There is no part named $part." ;;
    esac
done
