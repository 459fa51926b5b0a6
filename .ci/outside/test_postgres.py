"""A service reaches Postgres through Debian's PgBouncer, and over TLS with a private authority."""

import os
import subprocess
import urllib.error

import pytest

from conftest import ROOT, eventually, free_port

BID = {"bidname": "roof", "tenant": {"tenantId": "acme"}}


@pytest.fixture
def spawn():
    started = []

    def start(command, **options):
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(30)


@pytest.fixture
def system(up):
    system = up()
    system.call(f"{system.users}/tenant", {"tenantId": "acme"})
    system.tell("stop", "bidservice")
    system.password = (system.folder / "data/postgres/password").read_text()
    return system


def start_pgbouncer(spawn, system, settings=""):
    port = free_port()
    server = (system.folder / "data/postgres/data/postmaster.pid").read_text().splitlines()[3]
    (system.folder / "users.txt").write_text(f'"bidservice" "{system.password}"\n')
    (system.folder / "pgbouncer.ini").write_text(
        f"[databases]\nbidservice = host=127.0.0.1 port={server}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = session\n{settings}"
    )
    # It refuses to run as root, and the other account must be able to read its files.
    system.folder.chmod(0o755)
    spawn(["pgbouncer", "pgbouncer.ini"], cwd=system.folder, user="nobody" if os.getuid() == 0 else None)
    return f"postgres://bidservice:{system.password}@localhost:{port}/bidservice"


def start_bidservice(spawn, system, url, **options):
    port = free_port()
    variables = {"DATABASE_URL": url, "SERVER_PORT": str(port), "USERSERVICE_URL": system.users}
    process = spawn([ROOT / "target/debug/bidservice"], env=variables, cwd=system.folder, **options)
    return process, f"http://127.0.0.1:{port}/bidservice"


def assert_takes_a_bid(system, bids):
    def is_ready():
        try:
            return system.call(f"{bids}/actuator/health")
        except urllib.error.URLError:
            return None

    eventually(is_ready)
    assert '"tenantCheck":"live"' in system.call(f"{bids}/bid", BID)


def test_stock_pgbouncer_in_session_mode(spawn, system):
    _, bids = start_bidservice(spawn, system, start_pgbouncer(spawn, system))
    assert_takes_a_bid(system, bids)


def test_a_private_authority_is_named_as_the_cause_and_works_with_sslrootcert(spawn, system):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for arguments in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        (
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
            "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        ),
    ):
        subprocess.run(f"{new} {arguments}".split(), cwd=system.folder, check=True, capture_output=True)
    (system.folder / "server.key").chmod(0o644)
    tls = (
        "client_tls_sslmode = require\nclient_tls_key_file = server.key\nclient_tls_cert_file = server.pem\n"
    )
    url = start_pgbouncer(spawn, system, tls) + "?sslmode=verify-full"

    for option, status, cause in [("", 1, "unknown authority"), ("&sslrootcert=no.pem", 2, "no.pem")]:
        process, _ = start_bidservice(spawn, system, url + option, stderr=subprocess.PIPE, text=True)
        error = process.communicate(timeout=60)[1]
        assert process.returncode == status and cause in error and "sslrootcert" in error

    _, bids = start_bidservice(spawn, system, url + "&sslrootcert=ca.pem")
    assert_takes_a_bid(system, bids)
