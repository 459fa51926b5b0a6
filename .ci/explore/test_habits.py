"""Explores the service of the zoo, whose habits are set by flags."""

import pytest

from conftest import ROOT, findings, run


def explore(folder, flags):
    (folder / "it.yml").write_text(f"""
service:
  start: python3 {ROOT / ".ci/zoo/service.py"} {flags}
  env: {{ STOCK_URL: "${{stock.url}}", PORT: 8610 }}
dependencies: {{ stock: {{ latency: 5ms }} }}
load: {{ get: "http://127.0.0.1:8610/checkout" }}
""")
    return run(folder, "explore", "it.yml", "--patience=3s", "--write=found")[1]


def test_one_pause_does_not_hide_the_retries_that_have_none(tmp_path):
    result = explore(tmp_path, "--attempts 6 --pauses 0 0.05")
    assert findings(result) == [("retry-without-pause", "stock")]
    assert run(tmp_path, "drill", result["findings"][0]["scenario"])[0] == 1


@pytest.mark.parametrize("flags", ["--attempts 3 --pauses 0 0.1", "--attempts 4 --pauses 0 0.05 0.1"])
def test_a_backoff_may_start_at_zero(tmp_path, flags):
    assert findings(explore(tmp_path, flags)) == []
