"""A running `gmap up`, for checks that need tools from outside Rust."""

import contextlib
import json
import re
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GMAP = ROOT / "target/debug/gmap"


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def free_ports():
    """One for each service, by its flag."""
    flags = re.findall(r"--\w+-port", subprocess.check_output([GMAP, "up", "--help"], text=True))
    with contextlib.ExitStack() as sockets:
        return {
            flag: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for flag in flags
        }


class System:
    def __init__(self, folder, yaml):
        (folder / "my.yml").write_text(yaml)
        ports = free_ports()
        self.folder = folder
        self.users = f"http://127.0.0.1:{ports['--userservice-port']}/userservice"
        self.bids = f"http://127.0.0.1:{ports['--bidservice-port']}/bidservice"
        flags = [f"{flag}={port}" for flag, port in ports.items()]
        with (folder / "log").open("w") as log:
            command = [GMAP, "up", "--data-dir=data", "--config=my.yml", *flags]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def tell(self, action, part):
        subprocess.run([GMAP, action, part, "--data-dir=data"], cwd=self.folder, check=True)

    def call(self, url, body=None, **headers):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, {"content-type": "application/json", **headers})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.read().decode()


@pytest.fixture
def up(tmp_path):
    """Starts the system with some YAML laid over its defaults."""
    started = []

    def start(yaml=""):
        started.append(System(tmp_path, yaml))
        eventually(lambda: "GMAP is up" in (tmp_path / "log").read_text())
        return started[0]

    yield start
    for system in started:
        system.process.terminate()
        system.process.wait(30)
