"""One lab of three namespaces, over real SSH. It is dear to make, so the tests go on from each other, in order."""

import ctypes
import io
import json
import os
import shutil
import signal
import socket
import ssl
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from lab import call, until
from support import GRIDLOOP, LV, NOON, ROOT, program

from agents.runtime.protocol.frames import VERSION
from agents.runtime.transports.credentials import broker_access, read_key
from agents.runtime.transports.mqtt import NodeLink
from agents.runtime.transports.zeromq import Dealer, Router
from cosim import cli
from cosim.deploy.lab import Lab
from cosim.scenario.document import read_document

SCRIPT = ROOT / "deploy/namespace-lab.sh"
HUB, PLAIN, SYSTEMD = "host-1", "host-2", "host-3"
AWKWARD = """a b %n %(here)s $HOME $(touch x) `y` 'q' "r" ; # é"""
CONTROLLER = """
from agents import *
class Idle(Controller):
    distributed = True
    def step(self, state, observation, inbox):
        return Decision(state)
"""
# No systemd runs where the tests do. This starts and stops a unit's own command, as its user and in its folder.
SYSTEMCTL = """#!/usr/bin/python3
import os, pathlib, signal, subprocess, sys
assert os.getuid() == 0
if sys.argv[1] != "daemon-reload":
    lines = pathlib.Path("/etc/systemd/system", sys.argv[-1]).read_text().splitlines()
    unit, pid = dict(line.split("=", 1) for line in lines if "=" in line), pathlib.Path("/run", sys.argv[-1])
    if sys.argv[1] == "enable":
        folder = unit["WorkingDirectory"].replace("%%", "%")
        quiet = dict(stdin=-3, stdout=-3, stderr=-3, start_new_session=True)
        pid.write_text(str(subprocess.Popen(unit["ExecStart"].split(), cwd=folder, user=unit["User"], **quiet).pid))
    elif os.path.exists(f"/proc/{pid.read_text()}"):
        os.kill(int(pid.read_text()), signal.SIGTERM)
"""


def wheel(folder, name, files):
    with zipfile.ZipFile(path := folder / f"{name}-1-py3-none-any.whl", "w") as file:
        info = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "RECORD": ""}
        info["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        for inner, text in (files | {f"{name}-1.dist-info/{key}": text for key, text in info.items()}).items():
            file.writestr(inner, text)
    return str(path)


class Namespaces:
    def __init__(self, folder):
        self.folder, self.file, self.ip = folder, folder / "lab.yaml", program("ip")
        self.data = read_document(self.file, "").data
        self.hosts = {host["name"]: host for host in self.data["hosts"]}
        self.prefix = call(SCRIPT, "exec", folder, self.ip, "netns", "identify").strip().removesuffix("desk")
        for name in (PLAIN, SYSTEMD):
            self.hosts[name]["dir"] += AWKWARD
        self.hosts[HUB]["threads"] = 1
        (folder / "mine.py").write_text("from packaged import Idle as Base\nclass Idle(Base): pass\n")
        self.data |= {
            "packages": [wheel(folder, "packaged", {"packaged.py": CONTROLLER})],
            "controllers": "mine.py:Idle",
        }
        self.scenario = folder / "noon.yaml"
        self.scenario.write_text(json.dumps({"grid": LV, "time": NOON, "controller": {"kind": "objectnet"}}))
        self.write()

        (sshd,) = self.processes(SYSTEMD, "root")
        self.units = Path(f"/proc/{sshd.pid}/root/etc/systemd/system")
        mounts = "mount -t tmpfs none /etc/systemd/system && mount -t tmpfs none /usr/local/sbin"
        lines = f"{mounts} && mkdir -p /run/systemd/system && install /dev/stdin /usr/local/sbin/systemctl"
        call(program("nsenter"), "--mount", "--target", sshd.pid, "sh", "-c", lines, input=SYSTEMCTL)

    def write(self, *more, **changes):
        hosts = [host | changes.get(name, {}) for name, host in self.hosts.items()]
        self.file.write_text(json.dumps(self.data | {"hosts": [*hosts, *more]}))

    @contextmanager
    def inside(self, name):
        """This thread, and what it starts, uses that namespace's network."""
        libc = ctypes.CDLL(None)
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.prefix}{name}") as there:
            assert libc.setns(there.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), 0) == 0

    def gridloop(self, *arguments, code=0):
        with self.inside("desk"), redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            got = cli.main(list(map(str, arguments)))
        assert got == code, out.getvalue() + err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue())

    def deploy(self, action, *options, code=0):
        return self.gridloop("deploy", action, self.file, *options, code=code)

    def run(self, out, *options):
        self.gridloop("run", self.scenario, "--out", self.folder / out, *options)
        return json.loads((self.folder / out / "summary.json").read_text())

    def processes(self, name, user="nobody"):
        pids = set(map(int, call(self.ip, "netns", "pids", self.prefix + name).split()))
        return [
            each for each in psutil.process_iter(["username"]) if each.pid in pids and each.info["username"] == user
        ]

    def ports(self, name):
        lines = call(self.ip, "netns", "exec", self.prefix + name, program("ss"), "-Hltun").splitlines()
        return {int(line.split()[4].rpartition(":")[2]) for line in lines}

    def root(self, name):
        return Path(self.hosts[name]["dir"])

    def pids(self, name):
        return {path.name: path.read_text().partition(" ")[0] for path in (self.root(name) / "pids").iterdir()}


@pytest.fixture(scope="module")
def lab():
    program("sshd"), program("ssh"), program("mosquitto")
    if sys.platform != "linux" or os.geteuid() != 0 or not Path("/usr/bin/python3").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the lab needs root, and the system's Python")
    # pytest's own folder is closed to the services' user.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if psutil.virtual_memory().available > 10e9:
            # Writing and deleting the full install on a disk would take most of the time.
            call("mount", "-t", "tmpfs", "-o", "size=8g", "lab", name)
            stack.callback(call, "umount", "--lazy", name)
        (folder := Path(name)).chmod(0o755)
        patch.setenv("GRIDLOOP_WHEELS", str(folder / "wheels"))
        try:
            call(SCRIPT, "up", folder / "lab")
            yield Namespaces(folder / "lab")
        finally:
            call(SCRIPT, "down", folder / "lab")


def failures(done):
    return dict(line.split(": ", 1) for line in done.err.splitlines()[:-1])


def test_each_fault_is_named_with_its_remedy_and_the_other_hosts_finish(lab):
    ssh, old = lab.folder / "ssh", lab.folder / "python3.9"
    (ssh / "wrong_hosts").write_text("10.78.0.3 " + (ssh / f"{HUB}.key.pub").read_text())
    known = {"changed": ssh / "wrong_hosts", "unknown": ssh / "no_hosts"}
    lax = "  HostName 10.78.0.3\n  StrictHostKeyChecking no\n"
    blocks = "".join(f"Host {name}\n{lax}  UserKnownHostsFile {file}\n" for name, file in known.items())
    (ssh / "config").write_text(f"{blocks}Host *\n{(ssh / 'config').read_text()}")
    old.write_text('#!/bin/sh\nexec /usr/bin/python3 -c "import sys; sys.version_info = 3, 9, 2; $3"\n')
    old.chmod(0o755)
    faulty = {
        "off": ({"ssh": "10.78.0.99"}, "cannot be reached", "check its power"),
        "refused": ({"ssh": f"stranger@{PLAIN}"}, "refused the login", "ssh-copy-id"),
        "changed": ({"ssh": "changed"}, "host key has changed", "ssh-keygen -R"),
        "unknown": ({"ssh": "unknown"}, "host key is not known", "accept it once"),
        "old": ({"ssh": PLAIN, "python": str(old)}, "Python is 3.9.2", "install 3.11"),
        "none": ({"ssh": PLAIN, "python": f"/{AWKWARD}"}, "it has no /a b", "install Python"),
        "taken": ({"ssh": PLAIN, "dir": str(ssh)}, "not gridloop's", "empty folder"),
    }
    lab.write(*({"name": name, "roles": ["agent"], "user": "nobody"} | each[0] for name, each in faulty.items()))
    with lab.inside(HUB):
        squatter = socket.create_server(("", 8883))
    with squatter:
        done = lab.deploy("up", code=1)
    lab.write()

    said = failures(done)
    assert said.keys() == {HUB, *faulty}, done.err
    for name, (_, cause, remedy) in (faulty | {HUB: (None, "port 8883 is in use", "ports.broker")}).items():
        assert cause in said[name] and remedy in said[name]
    assert f"{PLAIN}: up" in done.out and f"{SYSTEMD}: up" in done.out
    assert not known["unknown"].exists()


def test_a_dry_run_shows_the_plan_and_changes_nothing(lab):
    def state():
        return {path: path.read_bytes() for path in (lab.folder / ".gridloop").rglob("*") if path.is_file()}

    # Outside the lab, where the wheels that this machine cannot make itself are to be had.
    assert cli.main(["deploy", "fetch", str(lab.file)]) == 0
    before, plan = state(), lab.deploy("up", "--dry-run", "--replace-keys", PLAIN).out
    assert f"{HUB}: would install the full libraries" in plan
    assert f"{PLAIN}: would start agent-zmq, agent-mqtt under supervisor" in plan
    assert state() == before and not lab.processes(HUB) and not (lab.root(HUB) / "libraries").exists()


def test_the_next_up_completes_the_job_and_one_more_changes_nothing(lab):
    done = lab.deploy("up", "--wait", 120)
    assert f"{HUB}: up" in done.out and f"{PLAIN}: nothing to change" in done.out
    before, began = [lab.pids(name) for name in lab.hosts], time.monotonic()
    assert lab.deploy("up").out.splitlines() == [f"{name}: nothing to change" for name in lab.hosts]
    assert time.monotonic() - began < 15
    assert [lab.pids(name) for name in lab.hosts] == before


def test_an_agent_host_is_light_and_has_only_its_own_secrets(lab):
    root = lab.root(PLAIN)
    installed = {path.name.partition("-")[0] for path in root.glob("*/*/lib/*/site-packages/*.dist-info")}
    assert {"gridloop", "onnxruntime"} <= installed and not {"torch", "pandas", "pandapower", "mosaik"} & installed
    assert int(call("du", "-s", "--block-size=1", root).split()[0]) < 200e6
    secrets = [path for path in root.glob("services/*/*") if path.suffix in (".key", ".pem")]
    assert [read_key(path).name for path in secrets] == [PLAIN, PLAIN]
    for path in (*secrets, *lab.root(HUB).glob("services/*/*.pem"), *Lab(lab.file).keys.rglob("*"), root):
        assert path.stat().st_mode & 0o077 == 0, path
    for name in lab.hosts:
        assert {each.name() for each in lab.processes(name, "root")} == {"sshd"}
        assert all(each.uids().saved != 0 for each in lab.processes(name))
    environment = psutil.Process(int(lab.pids(PLAIN)["agent-zmq"])).environ()
    assert environment["OPENBLAS_NUM_THREADS"] == "1"
    assert environment.get("OPENBLAS_CORETYPE") == os.environ.get("OPENBLAS_CORETYPE")


def test_the_units_that_were_installed_pass_systemd_analyze(lab):
    copies = [shutil.copy(unit, lab.folder) for unit in lab.units.glob("gridloop-*.service")]
    assert len(copies) == 2 and "User=nobody" in Path(copies[0]).read_text()
    call(program("systemd-analyze"), "verify", "--recursive-errors=no", *copies)


@pytest.mark.parametrize("transport", ["zmq", "mqtt"])
def test_a_run_on_the_lab_has_the_digest_of_one_in_process(lab, transport):
    there = lab.run(transport, "--inventory", lab.file, *["--transport", "mqtt"] * (transport == "mqtt"))
    assert there["digest"] == lab.run(f"{transport}-here")["digest"]
    for number, name in enumerate(lab.hosts):
        assert f"agent {number}, objectnet" in (lab.root(name) / f"logs/agent-{transport}.log").read_text()
    key, written = read_key(Lab(lab.file).run_key), (lab.folder / transport / "scenario.yaml").read_text()
    assert key.secret not in written and key.password not in written


def test_the_hosts_serve_a_controller_that_this_machine_lacks(lab):
    lab.run("own", "--inventory", lab.file, "--controller", "/nowhere/mine.py:Idle")
    assert "mine.py:Idle" in lab.deploy("logs", "--host", PLAIN).out


def test_a_study_runs_on_the_remote_worker(lab):
    (study := lab.folder / "study.yaml").write_text("scenario: noon.yaml\nseeds: [0, 1]\n")
    lab.gridloop("batch", study, "--out", lab.folder / "study", "--inventory", lab.file)
    summaries = [json.loads(path.read_text()) for path in lab.folder.glob("study/runs/*/summary.json")]
    here = json.loads((lab.folder / "zmq-here/summary.json").read_text())
    assert {each["versions"]["kernels"] for each in summaries} == {here["versions"]["kernels"]}
    assert len(summaries) == 2 and here["digest"] in {each["digest"] for each in summaries}
    assert any("cosim.batch.worker_process" in each.cmdline() for each in lab.processes(HUB))


def opens(port, certificate=None):
    """Whether the hub keeps a TLS connection with this certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate)
    try:
        with context.wrap_socket(socket.create_connection(("10.78.0.2", port), 10)) as connection:
            return bool(connection.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False


def test_nothing_listens_without_authentication(lab):
    assert lab.ports(PLAIN) == lab.ports(SYSTEMD) == {22}
    dask = lab.ports(HUB) - {22, 8883}
    assert len(dask) == 2
    with lab.inside("desk"):
        assert all(opens(port, Lab(lab.file).cluster_key) and not opens(port) for port in dask)
        anybody = broker_access("mqtts://10.78.0.2", ca=str(Lab(lab.file).keys / "ca.pem"), plain=True)
        with closing(NodeLink(anybody, "anybody/00000000")) as link:
            until(lambda: link.fatal, what="the refusal")


def test_a_killed_agent_comes_back_by_itself_and_its_log_can_be_followed(lab, processes):
    command = SCRIPT, "exec", lab.folder, *GRIDLOOP, "deploy", "logs", lab.file, "-f", "--host", PLAIN
    follower = processes.start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    starts = until(lambda: follower.log.read_text().count("waiting for a run at tcp"))
    os.kill(int(killed := lab.pids(PLAIN)["agent-zmq"]), signal.SIGKILL)
    until(lambda: follower.log.read_text().count("waiting for a run at tcp") > starts, what="the agent")
    follower.send_signal(signal.SIGINT)
    assert follower.wait(30) == 130 and "Traceback" not in follower.log.read_text()

    rows = [line.split() for line in lab.deploy("status").out.splitlines() if " host-" in line]
    assert len(rows) == 9 and lab.pids(PLAIN)["agent-zmq"] != killed
    assert all(row[3] == "ok" and 0 < float(row[4]) < 3000 and abs(int(row[5])) < 500 for row in rows)


def test_an_upgrade_that_fails_leaves_the_old_version_running(lab):
    def ending_at(word):
        line = f"import os, sys; {word!r} in sys.orig_argv and os._exit(3)\n"
        return {"packages": [wheel(lab.folder, word.replace(".", "_"), {"end.pth": line})]}

    before, untouched = (lab.root(PLAIN) / "current.json").read_text(), lab.pids(SYSTEMD)
    lab.write(**{PLAIN: ending_at("node"), SYSTEMD: ending_at("cosim.deploy.smoke_test")})
    said = failures(lab.deploy("up", "--wait", 2, code=1))
    lab.write()
    assert "agent-zmq does not" in said[PLAIN] and "does not work there" in said[SYSTEMD]
    assert "stays on its earlier setup" in said[PLAIN] and lab.pids(SYSTEMD) == untouched
    assert json.loads((lab.root(PLAIN) / "current.json").read_text())["release"] == json.loads(before)["release"]
    assert lab.deploy("up").out.count("nothing to change") == 3


def test_replacing_a_hosts_keys_shuts_the_old_ones_out(lab):
    keys = Lab(lab.file).keys
    old, cluster = read_key(keys / f"{HUB}.key"), shutil.copy(keys / "cluster.pem", lab.folder)
    lab.deploy("up", "--replace-keys", HUB, "--wait", 120)
    run = read_key(keys / "run.key")
    assert run.ca != old.ca
    with lab.inside("desk"):
        assert opens(8786, keys / "cluster.pem") and not opens(8786, cluster)
        with closing(NodeLink(broker_access("mqtts://10.78.0.2", old, ca=str(keys / "ca.pem")), f"{HUB}/0")) as link:
            until(lambda: "authorized" in link.trouble, what="the broker's refusal")
        with (
            closing(Router("127.0.0.1", 5556, run.secret, run.peers)),
            closing(Dealer("127.0.0.1", 5556, "x", old)) as n,
        ):
            until(lambda: n.receive(0.05) or "refused" in n.trouble, what="the run's refusal")


def test_a_node_of_another_protocol_is_refused_with_both_versions(lab):
    (frames,) = lab.root(PLAIN).glob("releases/*/lib/*/site-packages/agents/runtime/protocol/frames.py")
    frames.write_text(frames.read_text() + "VERSION = 99\n")
    log = lab.root(PLAIN) / "logs/agent-zmq.log"
    starts = log.read_text().count("waiting for")
    os.kill(int(lab.pids(PLAIN)["agent-zmq"]), signal.SIGKILL)
    until(lambda: log.read_text().count("waiting for") > starts)
    status = lab.deploy("status", code=1)
    run = lab.gridloop("run", lab.scenario, "--inventory", lab.file, "--out", lab.folder / "refused", code=1)
    assert all(
        PLAIN in said.err and "version 99" in said.err and f"version {VERSION}" in said.err for said in (status, run)
    )


def test_down_leaves_no_process_port_or_key_and_touches_nothing_else(lab, processes):
    within = [lab.ip, "netns", "exec", lab.prefix + PLAIN, program("setpriv"), "--reuid=nobody"]
    bystander = processes.start(*within, "sleep", "600")
    (result := lab.root(HUB) / "work/result").write_text("kept")
    lab.deploy("down")
    for name in lab.hosts:
        until(lambda name=name: {each.pid for each in lab.processes(name)} <= {bystander.pid}, 5, "the end")
        assert lab.ports(name) == {22} and not list(lab.root(name).glob("services/*"))
    assert bystander.poll() is None and result.exists() and not list(lab.units.iterdir())
    assert "is not running" in lab.deploy("status", code=1).err
    assert "no agent is up" in lab.gridloop("run", lab.scenario, "--inventory", lab.file, code=2).err
