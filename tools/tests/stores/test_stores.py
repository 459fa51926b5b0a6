"""Explorations of services that use a real Postgres and a real Redis, through the usual clients."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import redis

from conftest import free_port, run
from stores.servers import JAVA, PASSWORD, System, database_url

JDBC = f"{JAVA} -cp /usr/share/java/postgresql.jar {Path(__file__).parent}/services/WithJdbc.java"
UNSOLD = "SELECT count(*) - (SELECT sold FROM stock) FROM orders"
TWICE = "SELECT count(*) - count(DISTINCT reference) FROM orders"
NO_LINES = "SELECT count(*) FROM orders WHERE reference NOT IN (SELECT reference FROM lines)"


@pytest.fixture
def system(tmp_path):
    with System(tmp_path) as system:
        yield system


def python(library, case):
    return f"python3 -m stores.services.with_{library} {case}"


def explore(system, *flags, mended=False):
    flags = ["--patience=3s", "--write=found", *flags]
    result = run(system.folder, "explore", "it.yml", *flags, MENDED=str(int(mended)))[1]
    (system.folder / "result.json").write_text(json.dumps(result, indent=2))
    assert "private note" not in str(result) and PASSWORD not in str(result)
    return result


def calls(result, *keys):
    return {tuple(call[key] for key in keys) for call in result["calls"]}


def about_writes(result):
    kinds = ("lost-write", "half-done", "repeated-write")
    return [finding for finding in result["findings"] if finding["id"] in kinds]


def named(findings):
    return {(finding["id"], finding["request"]) for finding in findings}


def about(milliseconds):
    return pytest.approx(milliseconds, rel=0.15)


@dataclass
class Flaw:
    start: str
    dependencies: str
    finding: str
    writes: list[str]
    """The writes that the flaw harms. A finding names at least one of them, and no other."""
    damage: str | None = None
    """A query that counts what the flaw has left in the database."""
    sends_key: bool = False
    fix_replaces_call: bool = False
    """Then the finding's scenario finds nothing to fail in the mended service, and is inconclusive."""

    def write(self, system):
        headers = {"Idempotency-Key": "{uuid}"} if self.sends_key else {}
        load = system.route("post", "/orders", headers=headers)
        system.write(self.start, {name: {} for name in self.dependencies.split()}, load)


FLAWS = {
    "transaction": Flaw(python("sqlalchemy", "transaction"), "db", "half-done", ["INSERT orders"], UNSOLD),
    "swallowed-error": Flaw(
        python("sqlalchemy", "swallowed_error"), "db", "lost-write", ["INSERT orders", "UPDATE stock"]
    ),
    "retried-insert": Flaw(
        python("sqlalchemy", "retried_insert"), "db", "repeated-write", ["INSERT orders"], TWICE
    ),
    "outbox": Flaw(python("sqlalchemy", "outbox"), "db mail", "lost-write", ["POST /receipts"]),
    "saga": Flaw(python("sqlalchemy", "saga"), "db payments", "half-done", ["POST /charges"]),
    "idempotency-key": Flaw(
        python("sqlalchemy", "idempotency_key"), "db payments", "half-done", ["POST /charges"], sends_key=True
    ),
    "asyncpg-batch": Flaw(python("asyncpg", "batch"), "db", "half-done", ["INSERT orders"], NO_LINES),
    "jdbc-retried-insert": Flaw(JDBC, "db", "repeated-write", ["INSERT orders"], TWICE),
    "redis-multi": Flaw(
        python("redis", "multi"), "cache", "half-done", ["HSET order:*"], fix_replaces_call=True
    ),
    "redis-swallowed-error": Flaw(python("redis", "swallowed_error"), "cache", "lost-write", ["RPUSH queue"]),
    "redis-retried-push": Flaw(
        python("redis", "retried_push"), "cache", "repeated-write", ["RPUSH queue"], fix_replaces_call=True
    ),
}


@pytest.mark.parametrize("name", FLAWS)
def test_a_flaw_is_found_and_its_scenario_fails_until_it_is_mended(system, name):
    flaw = FLAWS[name]
    flaw.write(system)
    found = about_writes(explore(system))
    assert found and named(found) <= {(flaw.finding, write) for write in flaw.writes}
    assert not flaw.damage or system.ask(flaw.damage) > 0
    statuses = [run(system.folder, "drill", found[0]["scenario"], MENDED=mended)[0] for mended in "01"]
    assert statuses == [1, 3 if flaw.fix_replaces_call else 0]


@pytest.mark.parametrize("name", FLAWS)
def test_a_mended_twin_has_no_finding_about_writes(system, name):
    flaw = FLAWS[name]
    flaw.write(system)
    result = explore(system, mended=True)
    assert not flaw.damage or system.ask(flaw.damage) == 0
    assert about_writes(result) == []
    assert not {"fallback-gap", "no-timeout", "crash", "no-recovery"} & {
        it["id"] for it in result["findings"]
    }
    assert (True,) in calls(result, "write")
    if name == "outbox":
        assert ("mail", "POST /receipts") in calls(result, "to", "request")


def test_a_cache_fill_is_no_write_to_lose(system):
    load = system.route("post", "/products/{n}")
    system.write(python("sqlalchemy", "cache_fill"), {"db": {}, "cache": {}}, load)
    result = explore(system)
    assert about_writes(result) == []
    assert calls(result, "to", "request", "need") >= {
        ("cache", "GET product:*", "optional"),
        ("db", "SELECT products", "required"),
        ("cache", "SET product:*", "optional"),
        ("db", "INSERT orders", "required"),
    }
    assert calls(result, "request", "write") >= {("GET product:*", False), ("SET product:*", True)}


@pytest.mark.parametrize(
    ("start", "method", "dependency", "expected"),
    [
        (python("sqlalchemy", "read"), "get", "db", ("SELECT products", False, about(500), 1)),
        (python("asyncpg", "read"), "get", "db", ("SELECT products", False, about(500), 3)),
        (python("redis", "read"), "get", "cache", ("GET product:*", False, about(500), 3)),
        (JDBC, "post", "db", ("INSERT orders", True, about(1000), 2)),
    ],
    ids=["sqlalchemy", "asyncpg", "redis", "jdbc"],
)
def test_a_statement_has_a_name_a_timeout_and_attempts(system, start, method, dependency, expected):
    system.write(start, {dependency: {}}, system.route(method, "/products/{n}"))
    result = explore(system, mended=True)
    assert list(calls(result, "request", "write", "timeoutMs", "attempts")) == [expected]


def test_a_client_that_prefers_tls_is_read(system):
    system.write(python("sqlalchemy", "read"), {"db": {}}, system.route("get"), sslmode="prefer")
    assert calls(explore(system), "request") == {("SELECT products",)}


def test_a_client_that_requires_tls_is_measured_as_tcp_and_the_result_says_so(system):
    system.write(python("sqlalchemy", "read"), {"db": {}}, system.route("get"), sslmode="require")
    result = explore(system)
    assert list(calls(result, "to", "request", "need", "timeoutMs")) == [("db", None, "required", about(500))]
    assert any("TLS" in line for line in result["notTried"])


@pytest.mark.parametrize("scheme", ["tcp", "postgres"])
def test_two_services_with_pools_on_one_database_are_told_apart(system, scheme):
    port = free_port()
    dependencies = {
        "db": {"proxy": f"{scheme}://127.0.0.1:{system.postgres_port}"},
        "catalog": {"start": f"{python('psycopg', 'catalog')} {port}", "proxy": f"http://127.0.0.1:{port}"},
    }
    system.write(python("psycopg", "front"), dependencies, system.route("get"))
    result = explore(system)
    timeouts = {call["from"]: call["timeoutMs"] for call in result["calls"] if call["to"] == "db"}
    assert timeouts == {None: about(500), "catalog": None}
    untimed = [it for it in result["findings"] if (it["id"], it["dependency"]) == ("no-timeout", "db")]
    assert [it["from"] for it in untimed] == ["catalog"]
    assert "client" in untimed[0]["fix"]


def test_a_pool_is_measured_whole_although_its_logins_are_slow(system):
    system.write(python("sqlalchemy", "slow_login"), {"db": {}}, system.route("get"))
    # SQLAlchemy keeps 5 connections, and opens 10 more when it needs them.
    assert calls(explore(system), "request", "maxAtOnce") == {("SELECT products", 15)}


def write_rq(system, worker_url):
    """RQ's worker quits after some errors of Redis, so a loop starts it again, as a supervisor would."""
    worker = f"rq worker --quiet --with-scheduler --worker-class rq.SimpleWorker --url {worker_url}"
    start = f"while sleep 0.1; do {worker}; done & {python('rq', 'enqueue')}"
    system.write(start, {"cache": {}, "mail": {}}, system.route("post", "/orders"))


@pytest.mark.parametrize("mended", [False, True], ids=["flawed", "mended"])
def test_a_job_loses_its_write_unless_it_is_retried(system, mended):
    # The worker's own bookkeeping is not safe from faults, so it reaches Redis directly.
    write_rq(system, f"redis://127.0.0.1:{system.redis_port}")
    result = explore(system, mended=mended)
    assert ("mail", "POST /receipts") in calls(result, "to", "request")
    assert (redis.Redis("127.0.0.1", system.redis_port).zcard("rq:failed:default") == 0) == mended
    assert named(about_writes(result)) == (set() if mended else {("lost-write", "POST /receipts")})


def test_a_worker_is_followed_and_its_wait_for_a_job_needs_no_timeout(system):
    write_rq(system, "$CACHE_URL")
    result = explore(system, "--only=mail")
    assert ("lost-write", "POST /receipts") in named(result["findings"])
    assert not any(request.startswith(("BLMOVE", "BLPOP")) for (request,) in calls(result, "request"))


@pytest.mark.parametrize("mended", [False, True], ids=["flawed", "mended"])
def test_the_owners_own_check_is_judged_and_quoted_with_no_secret(system, mended):
    count = f"psql {database_url(system.postgres_port)} -Atc '{UNSOLD}'"
    (system.folder / "check.sh").write_text(f'n=$({count}); echo "$n unsold in $DB_URL"; [ "$n" = 0 ]')
    system.write(
        python("sqlalchemy", "transaction"),
        {"db": {}},
        system.route("post", "/orders", rate="5/s"),
        phases=[
            {"name": "healthy", "for": "3s"},
            {"name": "outage", "for": "2s", "faults": {"db": {"errors": "100%", "request": "UPDATE stock"}}},
        ],
        expect=[{"run": "sh check.sh"}],
    )
    status, [result] = run(system.folder, "drill", "it.yml", "--report=it.html", MENDED=str(int(mended)))
    assert (status, result["promises"][0]["held"]) == (0 if mended else 1, mended)
    page = (system.folder / "it.html").read_text()
    assert f"{system.ask(UNSOLD)} unsold in" in page
    assert PASSWORD not in page + str(result)
