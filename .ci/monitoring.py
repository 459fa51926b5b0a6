"""A real Prometheus scrapes a drill, and then answers every query of the dashboard and the rules."""

import json
import math
import re
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "deploy/monitoring"
PROMETHEUS = "127.0.0.1:19090"
# An outage of userservice must lift these above zero. Any other panel need only have data.
MOVED = {
    "Replicas with an open breaker",
    "Share of stale bids",
    "Pending bids",
    "Age of the oldest pending bid",
}


def ask(path: str, **parameters: object) -> Any:
    url = f"http://{PROMETHEUS}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
        return json.load(answer)["data"]


def service_ports(drill: int) -> dict[str, str]:
    """The drill chooses them, and tells its children."""
    ports: dict[str, str] = {}
    for _ in range(600):
        children = subprocess.run(
            ["pgrep", "--parent", str(drill)], capture_output=True, text=True, check=False
        )
        for child in children.stdout.split():
            try:
                environment = Path(f"/proc/{child}/environ").read_text()
            except OSError:
                continue
            ports.update(
                (name, port) for port, name in re.findall(r"http://127.0.0.1:(\d+)/(\w+)", environment)
            )
        if ports:
            return ports
        time.sleep(0.1)
    sys.exit("The drill started no service.")


def check_dashboard(began: float) -> None:
    for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$__rate_interval", "20s")
            found = ask("query_range", query=query, start=began, end=time.time(), step=1)["result"]
            values = [float(value) for series in found for _, value in series["values"]]
            highest = max(filter(math.isfinite, values), default=None)
            print(f"{panel['title']}: {len(found)} series, at most {highest}")
            if highest is None or (panel["title"] in MOVED and highest <= 0):
                sys.exit(f"This shows nothing of the drill: {query}")


def check_rules() -> None:
    meters = set(ask("label/__name__/values"))
    [group] = ask("rules")["groups"]
    for rule in group["rules"]:
        missing = set(re.findall(r"(?:gmap|http|resilience4j)_\w+", rule["query"])) - meters
        if rule["health"] != "ok" or missing:
            sys.exit(f"{rule['name']} is {rule['health']}, and lacks {missing}")
    if not ask("query", query='count_over_time(ALERTS{alertname="GmapBreakerOpen"}[5m])')["result"]:
        sys.exit("The open breaker began no alert.")


def main(work: Path) -> None:
    command = [str(ROOT / "target/debug/gmap"), "drill", "userservice-down", "--healthy=20s", "--broken=25s"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as drill:
        ports, began = service_ports(drill.pid), time.time()
        settings = (FOLDER / "prometheus.yml").read_text().replace("alerts.yml", str(FOLDER / "alerts.yml"))
        settings = settings.replace("8080", ports["userservice"]).replace("8081", ports["bidservice"])
        (work / "prometheus.yml").write_text(settings)
        flags = [
            f"--config.file={work}/prometheus.yml",
            f"--storage.tsdb.path={work}/data",
            "--log.level=error",
        ]
        with subprocess.Popen(["prometheus", f"--web.listen-address={PROMETHEUS}", *flags]) as prometheus:
            try:
                if drill.wait() != 0:
                    sys.exit("The drill failed.")
                check_dashboard(began)
                check_rules()
            finally:
                prometheus.terminate()


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
