"""Other people's tools read what the services publish."""

import subprocess

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance"


@pytest.mark.parametrize("service", ["users", "bids"])
def test_no_answer_is_a_500_or_missing_from_the_openapi_document(up, service):
    system = up("logging.level.access: WARN")
    # The tenant of the examples, so that bids get past the lookup.
    if service == "bids":
        system.call(f"{system.users}/tenant", {"tenantId": "acme"})
    url = getattr(system, service)
    command = ["schemathesis", "run", f"{url}/v3/api-docs", "--url", url, "--checks", CHECKS]
    brief = ["--seed=1", "--max-examples=30", "--generation-database=none"]
    (system.folder / "schemathesis.toml").write_text(
        # With a random deadline, many requests would be a 504 and test nothing else.
        '[parameters]\n"header.X-Timeout-Ms" = "30000"\n'
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "504"]\n'
    )
    subprocess.run([*command, *brief], cwd=system.folder, check=True, timeout=600)


def test_promtool_accepts_the_metrics(up):
    system = up("resilience4j: { ratelimiter.instances.a: {}, thread-pool-bulkhead.instances.b: {} }")
    system.call(f"{system.users}/tenant", {"tenantId": "acme"})
    system.call(f"{system.bids}/bid", {"bidname": "roof", "tenant": {"tenantId": "acme"}})
    for url in (system.users, system.bids):
        metrics = system.call(f"{url}/actuator/prometheus")
        assert "http_server_requests_seconds_bucket" in metrics
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=metrics, text=True, capture_output=True, check=False
        )
        # It dislikes one of Resilience4j's own names, which its dashboards need.
        complaints = [
            line
            for line in check.stderr.splitlines()
            if "active_thread_count" not in line and "available_thread_count" not in line
        ]
        assert complaints == []
