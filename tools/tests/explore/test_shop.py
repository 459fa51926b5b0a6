"""Every flaw of the example shop is found, and has a test. Its twin has none."""

import pytest

from conftest import findings, run

FLAWS = [
    ("slow-body", "cart"),
    ("slow-body", "stock"),
    *[(flaw, to) for flaw in ("retries-refusal", "retry-too-soon") for to in ("cart", "payments", "stock")],
    ("crash", "payments"),
    ("fallback-gap", "pricing"),
    ("no-recovery", "tax"),
    ("no-timeout", "reviews"),
    ("repeated-write", "payments"),
    ("retries-multiply", "stock"),
    ("retry-without-pause", "payments"),
    ("timeout-inversion", "stock"),
]


@pytest.fixture(scope="module")
def explored(shop):
    return run(shop, "explore", "shop.yml", "--patience=5s", "--write=found")[1]


def test_every_flaw_is_found(explored):
    assert findings(explored) == sorted(FLAWS)


def test_the_mended_twin_has_no_finding(shop):
    status, result = run(shop, "explore", "shop.yml", "--patience=5s", MENDED="1")
    assert (status, findings(result), len(result["calls"])) == (0, [], 6)


@pytest.mark.usefixtures("explored")
@pytest.mark.parametrize("flaw", FLAWS, ids="-".join)
def test_a_scenario_fails_until_its_flaw_is_mended(shop, flaw):
    scenario = f"found/{'-'.join(flaw)}.yml"
    status, [result] = run(shop, "drill", scenario)
    own = result["promises"][0]
    assert (status, own["measured"], own["held"]) == (1, True, False), own
    status, [result] = run(shop, "drill", scenario, MENDED="1")
    assert status == 0, result["promises"]
