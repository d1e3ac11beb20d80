"""Real brokers, nodes and network namespaces for the tests."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from ports import free_port
from support import GRIDLOOP, program


def until(condition, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come within {seconds} s"
        time.sleep(0.02)
    return value


def listening(port, host="127.0.0.1"):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


class Processes(ExitStack):
    """Whatever it starts is killed as it closes. Each process has its output in `.log`."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._count = folder, 0

    def start(self, *command, **options):
        self._count += 1
        log = self.folder / f"process-{self._count}.log"
        with log.open("w") as file:
            process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, **options)
        process.log = log
        self.callback(lambda: (process.send_signal(signal.SIGKILL), process.wait(10)))
        return process

    def node(self, address, *options, within=(), **more):
        return self.start(*within, *GRIDLOOP, "node", "--connect", address, *options, **more)

    def mosquitto(self, port=None, configuration=None, cwd=None):
        port = port or free_port()
        text = configuration or f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
        (path := self.folder / f"mosquitto-{port}.conf").write_text(text + "user root\n" * (os.geteuid() == 0))
        process = self.start(program("mosquitto"), "-c", path, cwd=cwd)
        until(lambda: listening(port), what="mosquitto")
        process.port, process.address = port, f"mqtt://127.0.0.1:{port}"
        return process


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def namespaces(count):
    """Hosts 10.77.0.1 and up on one bridge, which is in the first. Yields the prefix that runs a command in each."""
    ip, names = program("ip"), [f"gridloop-test-{os.getpid()}-{k}" for k in range(count)]
    if subprocess.run([ip, "netns", "add", names[0]], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces need root")
    try:
        call(ip, "-n", names[0], "link", "add", "lan", "type", "bridge")
        for number, name in enumerate(names):
            if number:
                call(ip, "netns", "add", name)
                call(ip, "-n", names[0], "link", "add", f"to{number}", "type", "veth", "peer", "lan", "netns", name)
                call(ip, "-n", names[0], "link", "set", f"to{number}", "master", "lan", "up")
            call(ip, "-n", name, "address", "add", f"10.77.0.{number + 1}/24", "dev", "lan")
            for device in ("lan", "lo"):
                call(ip, "-n", name, "link", "set", device, "up")
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], capture_output=True)
