"""Starts the scripts of tests/peers, which are other people's implementations of a protocol, under Node.js."""

import json
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock
from lab import until
from support import program

FOLDER = Path(__file__).parent / "peers"


@cache
def _install():
    installed, wanted = FOLDER / "node_modules/.package-lock.json", FOLDER / "package-lock.json"
    with FileLock(FOLDER / "install.lock"):
        if not installed.exists() or installed.stat().st_mtime < wanted.stat().st_mtime:
            command = [program("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(command, cwd=FOLDER, check=True, timeout=600)


class NodePeer:
    """The script gets `options` as JSON. It prints lines [kind, value], and answers each line on its input."""

    def __init__(self, processes, script, **options):
        _install()
        self.process = processes.start(program("node"), FOLDER / script, json.dumps(options), stdin=subprocess.PIPE)

    def printed(self, kind):
        lines = self.process.log.read_text().split("\n")[:-1]
        assert self.process.poll() is None, "\n".join(lines[-30:])
        return [value for first, value in (json.loads(line) for line in lines if line[:2] == '["') if first == kind]

    def first(self, kind):
        return until(lambda: self.printed(kind), 60, kind)[0]

    def ask(self, *line):
        before = len(self.printed("answer"))
        self.process.stdin.write(json.dumps(line).encode() + b"\n")
        self.process.stdin.flush()
        return until(lambda: self.printed("answer")[before:], 60, f"the answer to {line[0]}")[0]
