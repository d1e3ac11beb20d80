"""The server's access rules, on real sockets."""

import json
import os
import socket
import ssl
import sys
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import psutil
import pytest
from lab import Processes, until
from ports import free_port
from serving import Served, request

from cosim.cli import main
from cosim.console import web
from cosim.console.access import Access, Address, Refused, Role
from cosim.console.browser import in_browser
from cosim.console.process import ServerProcess

TRIP = json.dumps({"action": "trip", "target": "line", "index": 1})


@pytest.fixture(scope="module")
def live(tmp_path_factory, village):
    """A run that waits before its first step."""
    folder = tmp_path_factory.mktemp("live")
    (folder / "s.yaml").write_text(f"grid: {village}\ntime: {{duration: 1h, step: 15min}}\n")
    (folder / "outside").mkdir()
    (folder / "outside/report.html").write_text("private")
    with Processes(folder) as processes:
        served = Served(processes, "run", folder / "s.yaml", "--out", folder / "run", "--view", "--paused")
        served.folder = folder / "run"
        assert served.status["phase"] == "paused"
        yield served


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "keys"
    assert main(["keys", str(folder), "--console", "wall.lab.example", "--console", "10.77.0.1"]) == 0
    return folder


def test_it_listens_only_on_loopback_and_no_command_line_has_a_token(live):
    processes = [psutil.Process(live.process.pid), *psutil.Process(live.process.pid).children()]
    listening = [each.laddr for one in processes for each in one.net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", urlsplit(live.link).port)]
    tokens = {urlsplit(link).path.strip("/") for link in (live.link, live.read_only_link)}
    assert len(tokens) == 2 and min(map(len, tokens)) >= 32
    stored = "".join(path.read_text("latin-1") for path in live.folder.rglob("*") if path.is_file())
    assert not any(token in stored + str([(each.cmdline(), each.environ()) for each in processes]) for token in tokens)


def test_only_the_operators_token_from_its_own_page_changes_anything(live):
    own, port, almost = {"Origin": live.origin}, urlsplit(live.link).port, f"{live.link[:-2]}/"
    rebound = {"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"}
    for link, headers, why in (
        (f"{live.origin}/", own, "link is incomplete"),
        (almost, own, "link is incomplete"),
        (live.read_only_link, own, "read-only"),
        (live.link, {}, "own page"),
        (live.link, {"Origin": "null"}, "own page"),
        (live.link, {"Origin": "http://other.example"}, "own page"),
        (live.link, {"Origin": f"http://127.0.0.1:{port + 1}"}, "own page"),
        (live.link, rebound, "that name"),
    ):
        status, text, _ = request(f"{link}action", TRIP, **headers)
        assert status == 403 and why in text, (link, headers)
    assert request(f"{live.link}action", **own)[0] == 405

    live.do("step")
    until(lambda: live.status["steps"] == 1)
    assert (live.status["tripped"], live.status["pending"]) == ([], 0)
    assert json.loads(request(f"{live.link}action", TRIP, **own)[1])["done"]
    live.do("step")
    until(lambda: live.status["tripped"] == ["line.1"])


@pytest.mark.parametrize("name", ["", "status", "session", "progress", "findings", "report.html"])
def test_reading_needs_a_token_and_the_read_only_link_never_shows_the_operators(live, name):
    assert request(f"{live.origin}/{name}")[0] == request(f"{live.origin}/0/{name}")[0] == 403
    assert request(live.link + name, Host="other.example")[0] == 403
    assert request(live.link + name, Origin="http://other.example")[0] == 403
    status, text, headers = request(live.read_only_link + name)
    assert status == 200 and urlsplit(live.link).path.strip("/") not in text
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"] and headers["Cache-Control"] == "no-store"


def test_an_ssh_tunnel_may_change_the_port(live):
    assert request(f"{live.link}status", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200


def test_no_file_is_served_but_the_pages_inside_the_folder(live):
    (live.folder / "link").symlink_to(live.folder.parent / "outside")
    for path in ("scenario.yaml", "../outside/", "%2e%2e%2foutside/", "link/report.html", "%00/", "unfinished/"):
        assert request(live.link + path)[0] == 404, path
    (live.folder / "link").unlink()


@pytest.mark.parametrize(
    ("name", "body", "why"),
    [
        ("frame", "{", "truncated"),
        ("frame", '{"run": 0, "keys": [], "step": 0.5}', "Expected `int`"),
        ("frame", '{"run": 7, "keys": [], "step": 0}', "no run 7"),
        ("series", json.dumps({"run": 0, "wanted": [["bus.vm_pu", 0]] * 501, "first": 0, "end": 1}), "at most 500"),
    ],
    ids=range(4),
)
def test_a_bad_question_is_refused_with_its_cause(live, name, body, why):
    status, text, _ = request(live.link + name, body)
    assert status == 400 and why in text
    assert "Traceback" not in live.process.log.read_text()


def test_requests_and_connections_are_bounded(live):
    parts = urlsplit(live.link)

    def connect(source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", parts.port), 30, (source, 0))

    def answer(connection, content):
        with suppress(ConnectionError):
            connection.sendall(content.encode())
            return connection.recv(12)
        return b""

    head = f"GET {parts.path}status HTTP/1.1\r\nHost: {parts.netloc}\r\n"
    for too_long in (f"X: {'x' * web.MAX_HEADER_BYTES}", f"Content-Length: {web.MAX_BODY_BYTES + 1}"):
        with connect() as connection:
            assert answer(connection, f"{head}{too_long}\r\n\r\n") in (b"", b"HTTP/1.1 400")
    with ExitStack() as stack:
        *_, last, extra = (stack.enter_context(connect("127.0.0.2")) for _ in range(web.MAX_CONNECTIONS_PER_PEER + 1))
        assert (answer(last, f"{head}\r\n"), answer(extra, f"{head}\r\n")) == (b"HTTP/1.1 200", b"")
        assert live.status["phase"] == "paused"


def test_tls_serves_with_a_certificate_that_clients_verify_and_keeps_the_read_only_link(keys, tmp_path):
    (tmp_path / "report.html").write_text("A study")
    address, links = Address("127.0.0.1", free_port(), str(keys / "console.pem")), []
    trusting = ssl.create_default_context(cafile=keys / "ca.pem")
    for _ in range(2):
        with closing(ServerProcess(address)) as server:
            server.show(tmp_path)
            links.append((link := server.ready.link, server.ready.read_only_link))
            assert link.startswith("https://") and request(link, tls=trusting)[:2] == (200, "A study")
            with pytest.raises(ConnectionError):
                request(link.replace("https:", "http:"))
    assert links[0][0] != links[1][0] and links[0][1] == links[1][1]


def test_off_loopback_the_server_goes_by_the_names_in_its_certificate(keys):
    access = Access(Address("0.0.0.0", 8443, str(keys / "console.pem")))
    token = access.tokens[Role.OPERATOR]
    assert access.link(Role.OPERATOR, 8443) == f"https://wall.lab.example:8443/{token}/"
    for host in ("wall.lab.example:8443", "WALL.lab.example", "10.77.0.1:8443"):
        assert access.admit(token, host, f"https://{host}", changes=True) is Role.OPERATOR
    for host, origin in (
        ("lab.example", None),
        ("10.77.0.2:8443", None),
        ("other.example@wall.lab.example", None),
        ("[", None),
        ("wall.lab.example", "http://wall.lab.example"),
    ):
        with pytest.raises(Refused):
            access.admit(token, host, origin, changes=False)


def test_an_unsafe_or_unusable_address_is_refused_before_anything_is_written(keys, live, tmp_path, capsys):
    run = ["run", "rural-feeder", "--out", str(tmp_path / "run")]
    for options, message in (
        (["--view", "--host", "0.0.0.0"], "needs a certificate; make one with `gridloop keys"),
        (["--view", "--tls", str(keys / "ca.pem")], "with a certificate and its private key"),
        (["--view", "--tls", str(keys / "cluster.pem")], "names no host"),
        (["--view", "--port", str(urlsplit(live.link).port)], "is in use"),
        (["--port", "8000"], "add --view"),
    ):
        assert main(run + options) == 2
        assert message in capsys.readouterr().err
    assert main(["view", str(tmp_path)]) == 2
    assert "name the folder of a run" in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_the_browser_gets_the_link_in_a_private_file(tmp_path, monkeypatch):
    opener = tmp_path / "opener"
    opener.write_text(
        f"#!{sys.executable}\nimport sys\nprint(*sys.argv[1:], file=open({str(opener)!r} + '.args', 'w'))\n"
    )
    opener.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(opener))
    monkeypatch.setenv("HOME", str(tmp_path))
    with in_browser("http://127.0.0.1:1/secret/"):
        given = until(lambda: (tmp_path / "opener.args").exists() and (tmp_path / "opener.args").read_text().strip())
        path = urlsplit(given).path
        assert "secret" not in given and os.stat(path).st_mode & 0o077 == 0
        assert "url=http://127.0.0.1:1/secret/" in (tmp_path / os.path.basename(path)).read_text()
    assert not os.path.exists(path)
