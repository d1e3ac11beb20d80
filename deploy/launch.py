"""Becomes the service that `service.json` beside it describes. It is started in the host's folder."""

import json
import os
import sys
from pathlib import Path

MAX_LOG_BYTES = 10 * 2**20


def main() -> None:
    root, folder = Path.cwd(), Path(__file__).resolve().parent
    service = json.loads((folder / "service.json").read_bytes())
    log = root / "logs" / f"{service['name']}.log"
    os.umask(0o077)
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        log.replace(log.with_suffix(".old"))
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())

    # With its start and the boot, the number can never be taken for a later process.
    started = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (root / "pids" / service["name"]).write_text(f"{os.getpid()} {started} {boot}")

    command = [str(root) + word[6:] if word.startswith("{root}/") else word for word in service["command"]]
    os.chdir(folder)
    os.execve(
        command[0], command, os.environ | service["environment"] | {"HOME": str(root / "work"), "PYTHONUNBUFFERED": "1"}
    )


if __name__ == "__main__":
    main()
