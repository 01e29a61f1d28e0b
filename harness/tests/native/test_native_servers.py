"""Servers on the user engine and this machine's own kernel, and what their statistics say."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
from stock import AS_NOBODY, IN_A_CONTAINER, IS_ROOT

from flexlab.build import hostroot, toolchain
from flexlab.paths import GUEST_ROOTFS, USERSPACE

ON_OUR_KERNEL = Path("/proc/flexsc").exists()
on_another_kernel = pytest.mark.skipif(ON_OUR_KERNEL, reason="this is our kernel")
UNPRIVILEGED = [*(AS_NOBODY if IS_ROOT else []), *IN_A_CONTAINER]
CPU = str(min(os.sched_getaffinity(0)))
# Starts the server, runs the load, and then kills the server, which leaves only provisional lines.
SERVE = """
load=$1; shift
"$@" & server=$!
until nc -z 127.0.0.1 8080; do kill -0 $server; sleep 0.02; done
eval "$load"
kill -9 $server
"""
NGINX = """daemon off; user nobody nogroup; pid /tmp/pid; events { use flexsc; }
http { client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
uwsgi_temp_path /tmp; scgi_temp_path /tmp; access_log off; sendfile on;
server { listen 8080; root /var/tmp; } }"""
APACHE = ["apache2", "-f", "/var/tmp/apache.conf", "-DFOREGROUND"]
REQUESTS = 20000


def serve(stock, argv, clients=64, size=1024, keep_alive=True, requests=REQUESTS, within=()):
    """The server shares a core with its load, which therefore has many requests ready at once."""
    document = os.urandom(size)
    (stock.scratch / "document").write_bytes(document)
    (stock.scratch / "nginx.conf").write_text(NGINX)
    apache = (GUEST_ROOTFS / "overlay/etc/flexlab/apache.conf").read_text()
    apache = apache.replace(":80", ":8080").replace("/dev/stderr", "/tmp/errors")
    (stock.scratch / "apache.conf").write_text(apache)
    load = f"ab -q {'-k' * keep_alive} -c {clients} -n {requests} http://127.0.0.1:8080/document; "
    load += r"printf 'GET /document HTTP/1.0\r\n\r\n' | nc 127.0.0.1 8080 >/var/tmp/reply"
    variables = [stock.recording(), f"THREADS={clients}"]
    output = stock.run(
        *("taskset", "-c", CPU, "chrt", "--batch", "0", *within, "sh", "-ec", SERVE, "sh", load),
        *("env", *variables, *argv),
    ).stdout
    assert re.search(rf"Complete requests: +{requests}\nFailed requests: +0\n", output), output
    assert "Non-2xx" not in output
    assert (stock.scratch / "reply").read_bytes().endswith(document)


@pytest.mark.parametrize("keep_alive", [True, False])
@pytest.mark.parametrize(("size", "requests"), [(1024, REQUESTS), (3 << 20, 200)])
@pytest.mark.parametrize("way", [[], ["sendfile"]], ids=["read", "sendfile"])
@pytest.mark.parametrize("server", ["httpd-flexsc", "flexsc-threads httpd-threads"])
def test_the_example_servers(stock, server, way, size, requests, keep_alive):
    argv = ["FLEXSC_ENGINE=user", "FLEXSC_MIN_BATCH=0", *server.split(), 8080, "/var/tmp", *way]
    requests //= 4
    serve(stock, argv, 32, size, keep_alive, requests, UNPRIVILEGED)
    assert stock.posted() > requests


@on_another_kernel
@pytest.mark.parametrize("within", [[], UNPRIVILEGED], ids=["plain", "container"])
def test_apache_posts_by_default(stock, within):
    serve(stock, ["flexsc-threads", *APACHE], within=within)
    assert stock.posted() > REQUESTS
    busiest = max(stock.statistics(), key=lambda line: line["posted_calls"])
    assert busiest["posted_calls"] / busiest["waits"] >= 4
    assert busiest["engine_reason"] == "this kernel does not have FlexSC"
    assert busiest["exited"] is False


@on_another_kernel
def test_make_install_is_all_that_apache_needs(stock):
    prefix = stock.scratch / "prefix"
    places = [f"O={stock.scratch}/objects", f"PREFIX={prefix}", "CFLAGS=-O1"]
    toolchain.run("make", "-s", "-j2", "install", *places, cwd=USERSPACE)
    serve(stock, ["/var/tmp/prefix/bin/flexsc-threads", *APACHE])
    assert stock.posted() > REQUESTS


@pytest.mark.parametrize("clients", [1, 64])
def test_an_nginx_worker_leaves_a_line_and_stands_aside_under_light_load(stock, clients):
    serve(stock, ["FLEXSC_ENGINE=user", "nginx-flexsc", "-c", "/var/tmp/nginx.conf"], clients)
    _, worker = stock.statistics()
    assert (worker["exited"], worker["reason_code"]) == (False, "light_load" * (clients == 1))
    assert stock.posted() == 0 if clients == 1 else stock.posted() > REQUESTS


@pytest.mark.parametrize("last_clients", [1, 64])
def test_memcached_follows_the_load_up_and_down(stock, last_clients):
    loads = [
        f"memcaslap -s 127.0.0.1:8080 -T 1 -w 1k -v 1 -c {n} -x 40000"
        for n in (1, 64, last_clients)
    ]
    output = stock.run(
        *("taskset", "-c", CPU, "chrt", "--batch", "0", "sh", "-ec", SERVE, "sh", ";".join(loads)),
        *("env", "FLEXSC_ENGINE=user", stock.recording()),
        *("memcached-flexsc", "-u", "nobody", "-t", "1", "-p", "8080", "-m", "512"),
    ).stdout
    assert re.findall(r"verify_failed: (\d+)", output) == ["0"] * 3
    (line,) = stock.statistics()
    assert line["reason_code"] == "light_load" * (last_clients == 1)
    assert 40000 < stock.posted() < 40000 * (2.5 if last_clients == 1 else 4.5)


@pytest.mark.long
def test_varnish(stock):
    script = """httpd-epoll 8081 /var/tmp &
        exec flexsc-threads varnishd -F -j none -n /tmp/varnish -a :8080 -b 127.0.0.1:8081"""
    stock = replace(stock, root=hostroot.debian(("varnish",)))
    serve(stock, ["FLEXSC_ENGINE=user", "sh", "-c", script], requests=5 * REQUESTS)
    assert (
        max(line["posted_calls"] for line in stock.statistics() if line["engine"] == "user") > 1000
    )


@pytest.mark.long
def test_a_java_server(stock):
    stock = replace(stock, root=hostroot.debian(("default-jdk-headless",)))
    serve(
        stock,
        ["FLEXSC_ENGINE=user", "flexsc-threads", "java", "/opt/Serve.java"],
        requests=5 * REQUESTS,
    )
    assert stock.posted() > 1000


LOOP = ["example-chain", "/etc/passwd"]
THREADS = ["FLEXSC_MIN_BATCH=0", "flexsc-threads", "threadbench", "yield", "100"]


@on_another_kernel
@pytest.mark.parametrize("argv", [LOOP, THREADS], ids=["libflexsc", "threads"])
@pytest.mark.parametrize(
    "within",
    [[], IN_A_CONTAINER, ["filtered"], ["filtered", "-437", "-312", "-444", "-446", "-441"]],
    ids=["plain", "container", "killing_filter", "killing_for_newer_calls"],
)
def test_the_user_engine_is_the_default(stock, within, argv):
    assert not stock.run(*within, "env", stock.recording(), *argv).stderr
    (line,) = stock.statistics()
    assert (line["engine"], line["engine_reason"]) == ("user", "this kernel does not have FlexSC")
    assert line["posted_calls"] or line["switches"]


@on_another_kernel
@pytest.mark.parametrize(
    ("engine", "argv", "status", "complaint"),
    [
        ("kernel", LOOP, 1, "Function not implemented"),
        ("kernel", THREADS, 126, "this kernel does not have FlexSC"),
        ("user", ["flexsc-sockets", "true"], 126, "need the kernel engine"),
        ("uring", LOOP, 1, 'FLEXSC_ENGINE is "uring", but must be kernel or user'),
        ("uring", THREADS, 126, 'FLEXSC_ENGINE is "uring", but must be kernel or user'),
    ],
)
def test_an_engine_that_is_named_in_vain_is_an_error(stock, engine, argv, status, complaint):
    result = stock.run("env", f"FLEXSC_ENGINE={engine}", *argv, check=False)
    assert result.returncode == status
    assert complaint in result.stderr


@on_another_kernel
@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        (["flexsc-sockets", "true"], "this kernel does not have FlexSC"),
        (["filtered", "-232", "flexsc-threads", "true"], "seccomp"),
        (["filtered", "-315", "flexsc-threads", "true"], "seccomp"),
    ],
)
def test_a_launcher_with_no_engine_says_so(stock, argv, reason):
    assert reason in stock.run("env", stock.recording(), *argv).stderr
    (line,) = stock.statistics()
    assert line["engine"] == "none"
    assert reason in line["engine_reason"]
