"""Drills services whose behaviour is known. Each truth follows from service.py, not from a run."""

import itertools
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

GMAP = Path(__file__).parents[3] / "target/debug/gmap"
SERVICE = Path(__file__).with_name("service.py")
HELD, BROKEN, UNMEASURED = (True, True), (False, True), (False, False)
STALE = {"fallbackIf": {"body": "stale"}}
RECOVERS = {"recoversWithin": "2500ms"}
NO_REPEAT = {"repeatedWrites": 0}
SUCCEEDS = {"during": "outage", "succeeded": "99%"}
TWO_OUTAGES = [
    ("first", "1s", "reset"),
    ("calm", "4s", None),
    ("second", "1s", {"slow": "100ms"}),
    ("end", "3s", None),
]
ROUTES = [
    {"name": "pay", "rate": "10/s", "path": "/checkout"},
    {"name": "browse", "rate": "10/s", "path": "/browse"},
]
BROWSING = {"during": "outage", "route": "browse", "succeeded": "90%", "within": "500ms"}
LOGIN = {"service": {"prepare": "echo Welcome; echo s3cret-token"}}


def case(flags, expect, truth, fault="reset", **more):
    return {"flags": flags, "expect": expect, "truth": truth, "fault": fault, **more}


def calls(phase, limit):
    return {"during": phase, "callsPerRequest": limit}


ZOO = {
    "plain": case("", RECOVERS, HELD),
    "breaker-closes": case("--fallback --breaker 1", RECOVERS, HELD, "hang"),
    "breaker-sticks": case("--fallback --breaker 99", RECOVERS, BROKEN),
    "breaker-sticks-marked": case(
        "--fallback --breaker 99", {"during": "restored", "live": "95%"}, BROKEN, load=STALE
    ),
    "live-again": case("--fallback", {"during": "restored", "live": "95%"}, HELD, "cut", load=STALE),
    "wrong-mark": case(
        "--fallback --breaker 99", {"live": "95%"}, UNMEASURED, load={"fallbackIf": {"body": "cached"}}
    ),
    "storm": case("--fallback --storm", RECOVERS, BROKEN, stock={"capacity": "40/s"}),
    "limps": case("--limp 0.2", RECOVERS, BROKEN),
    "decays": case("--decay 12", RECOVERS, BROKEN),
    "cold-cache": case("--fallback --cache 2.5 --products 15", RECOVERS, HELD),
    "cold-cache-marked": case("--fallback --cache 99 --products 60", RECOVERS, HELD, load=STALE),
    "cache-hides-fault": case("--cache 99", SUCCEEDS, UNMEASURED, "hang"),
    "cache-hides-down": case("--cache 99", SUCCEEDS, UNMEASURED, "down"),
    "survives-down": case("--fallback", SUCCEEDS, HELD, "down"),
    "same-key": case("--write same-key --attempts 3 --stamp", NO_REPEAT, HELD, "dropReply"),
    "writes-once": case("--write no-key", NO_REPEAT, HELD, "dropReply"),
    "retries-a-refusal": case(
        "--write no-key --attempts 2", NO_REPEAT, HELD, {"errors": "30%", "status": 503}
    ),
    "outbox-with-key": case("--write same-key --outbox --breaker 1", NO_REPEAT, HELD, "dropReply"),
    "new-key": case("--write new-key --attempts 2", NO_REPEAT, BROKEN, "dropReply"),
    "new-stamp-and-breaker": case(
        "--write no-key --stamp --attempts 2 --breaker 1", NO_REPEAT, BROKEN, "dropReply"
    ),
    "new-key-traced": case(
        "--write new-key --stamp --attempts 2 --trace", NO_REPEAT, BROKEN, {"dropReply": "30%"}
    ),
    "backlog": case("--outbox --breaker 1", calls("restored", 1.2), HELD),
    "three-attempts": case("--attempts 3", calls("outage", 3), HELD, "hang"),
    "too-many-attempts": case("--attempts 3", calls("outage", 2.7), BROKEN, "hang"),
    "traced-with-poller": case("--trace --poll --attempts 2", calls("outage", 2.2), HELD),
    "quick-errors": case("", None, BROKEN, arguments=["--slo=99%:800ms"]),
    "any-answer": case("", None, HELD, arguments=["--answered=99%:800ms"]),
    "no-fault": case("", None, UNMEASURED, None, arguments=["--slo=99%:800ms"]),
    # Its first phase is not healthy, which fails the drill.
    "cold": case("--cold 1.5", RECOVERS, UNMEASURED, status=1),
    "warmed-up": case("--cold 1.5", RECOVERS, HELD, service={"warmUp": "2s"}),
    "first-of-two": case(
        "--fallback --breaker 4", {"during": "first", **RECOVERS}, BROKEN, phases=TWO_OUTAGES
    ),
    "second-of-two": case(
        "--fallback --breaker 4", {"during": "second", **RECOVERS}, HELD, phases=TWO_OUTAGES
    ),
    "starves": case("--threads 4 --timeout 2", BROWSING, BROKEN, "hang", routes=ROUTES),
    "does-not-starve": case("--timeout 2", BROWSING, HELD, "hang", routes=ROUTES),
    "logs-in": case(
        "--fallback --token s3cret-token",
        SUCCEEDS,
        HELD,
        load={"headers": {"Authorization": "Bearer ${prepare.output}"}},
        **LOGIN,
    ),
}
QUICK = ["storm", "cold-cache", "new-key", "same-key", "backlog", "cache-hides-fault", "starves", "logs-in"]
# Below the ports of outgoing connections, and above those that the Rust tests take.
ports = itertools.count(32_001)
# pytest changes the process's own environment for each test, which can fail another thread's exec.
ENVIRONMENT = dict(os.environ)


def drill(habit, folder):
    port = next(ports)
    phases = [
        ("healthy", "2s", None),
        *habit.get("phases", [("outage", "2s", habit["fault"]), ("restored", "5s", None)]),
    ]
    routes = [dict(route) for route in habit.get("routes", [{"rate": "20/s", "path": "/checkout"}])]
    for route in routes:
        route.update(get=f"http://127.0.0.1:{port}{route.pop('path')}", **habit.get("load", {}))
    scenario = {
        "service": {
            "start": f"python3 {SERVICE} {habit['flags']}",
            "env": {"STOCK_URL": "${stock.url}", "PORT": port},
            **habit.get("service", {}),
        },
        "dependencies": {"stock": {"latency": "10ms", **habit.get("stock", {})}},
        "load": routes,
        "phases": [
            {"name": name, "for": time, "faults": fault and {"stock": fault}} for name, time, fault in phases
        ],
        "expect": [habit["expect"]] if habit["expect"] else [],
    }
    file = folder / f"{port}.yml"
    file.write_text(json.dumps(scenario))
    command = [GMAP, "drill", file, "--json", *habit.get("arguments", [])]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)


NAMES = list(ZOO) if "ZOO_ROUNDS" in os.environ else QUICK
RUNS = list(itertools.product(range(int(os.environ.get("ZOO_ROUNDS", "1"))), NAMES))


@pytest.fixture(scope="module")
def drills(tmp_path_factory):
    """They mostly wait, so several run at once."""
    folder = tmp_path_factory.mktemp("zoo")
    with ThreadPoolExecutor(8) as pool:
        yield {run: pool.submit(drill, ZOO[run[1]], folder) for run in RUNS}


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_the_verdict_is_true(run, drills):
    ended, truth = drills[run].result(), ZOO[run[1]]["truth"]
    status = ZOO[run[1]].get("status", {HELD: 0, BROKEN: 1, UNMEASURED: 3}[truth])
    assert ended.returncode == status, ended.stderr
    check = json.loads(ended.stdout)[0]["promises"][0]
    assert (check["held"], check["measured"]) == truth, ended.stderr
    assert "s3cret" not in ended.stdout + ended.stderr
