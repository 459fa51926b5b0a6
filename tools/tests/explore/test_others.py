"""Programs that were written elsewhere. What is expected of each comes from its manual or its source."""

from conftest import assert_calls, run, serious

STUBS = """
dependencies: { a: { latency: 5ms }, b: { latency: 5ms } }
load: { get: "http://127.0.0.1:8612/" }
"""


def explore(folder, start):
    (folder / "it.yml").write_text(f"service:\n  start: {start}\n{STUBS}")
    return run(folder, "explore", "it.yml", "--patience=3s")[1]


def test_haproxy_retries_what_retry_on_names_with_no_pause(tmp_path):
    (tmp_path / "haproxy.cfg").write_text("""
defaults
  mode http
  timeout connect 1s
  timeout client 10s
  timeout server 500ms
listen front
  bind 127.0.0.1:8612
  retries 2
  retry-on all-retryable-errors
  server a "127.0.0.1:$A"
""")
    result = explore(tmp_path, "A=${a.port} haproxy -db -f haproxy.cfg")
    assert_calls(result, (None, "a", "required", 500, 3))
    assert serious(result) == [("retry-without-pause", "a")]


def test_nginx_goes_to_its_backup_after_a_broken_call_but_not_after_a_status(tmp_path):
    paths = "".join(f"{name}_temp_path .; " for name in ("client_body", "fastcgi", "proxy", "scgi", "uwsgi"))
    (tmp_path / "template").write_text(f"""
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; proxy_connect_timeout 700ms; {paths}
  upstream shop {{ server 127.0.0.1:PORT_A max_fails=0; server 127.0.0.1:PORT_B backup; }}
  server {{ listen 127.0.0.1:8612; location / {{ proxy_pass http://shop; proxy_read_timeout 700ms; }} }}
}}""")
    fill = "sed 's/PORT_A/${a.port}/; s/PORT_B/${b.port}/' template >nginx.conf"
    result = explore(tmp_path, f"{fill} && nginx -e stderr -p . -c nginx.conf")
    assert_calls(result, (None, "a", "partly", 700, 1), (None, "b", "optional", 700, 1))
    assert serious(result) == [("fallback-gap", "a")]


HOTROD = """
service:
  start: example-hotrod frontend -c ${customer.port} -d ${driver.port} -r ${route.port}
dependencies:
  customer: { start: example-hotrod customer, proxy: "http://127.0.0.1:8081" }
  driver: { start: example-hotrod driver, proxy: "grpc://127.0.0.1:8082" }
  route: { start: example-hotrod route, proxy: "http://127.0.0.1:8083" }
load: { get: "http://127.0.0.1:8080/dispatch?customer=123" }
"""
# HotROD listens on every address.
OWN_NETWORK = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def test_hotrod_limits_its_grpc_call_and_neither_of_its_http_calls(tmp_path):
    (tmp_path / "it.yml").write_text(HOTROD)
    _, result = run(tmp_path, "explore", "it.yml", "--patience=3s", within=OWN_NETWORK)
    assert_calls(
        result,
        (None, "customer", "required", None, 1),
        (None, "driver", "required", 1000, 1),
        # Its `best_eta.go` returns the wrong error for a failed route, and so answers 200.
        (None, "route", "partly", None, 1),
    )
    assert serious(result) == [("no-timeout", "customer"), ("no-timeout", "route")]
