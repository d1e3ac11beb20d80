"""A 64-bit ARM Debian that has only Python and a node's requirements, to run under qemu as a Raspberry Pi 4."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import platformdirs
from filelock import FileLock
from support import ROOT, program

REQUIREMENTS, CONSTRAINTS = ROOT / "deploy/node-requirements.txt", ROOT / "constraints.txt"
DEBIAN = "python3-minimal", "libpython3-stdlib", "libstdc++6"
CPU = "cortex-a72"
KEEP_S = 24 * 3600
# onnxruntime crashes on import if it reads the host's description of the processor.
CPUINFO = """processor\t: {}
BogoMIPS\t: 108.00
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
APT = """APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures {{ "arm64"; }};
Dir::State "{0}";
Dir::State::status "{0}/status";
Dir::Cache "{0}";
Acquire::Languages "none";
// The machine's hooks would refresh or clean its own caches.
#clear APT::Update;
"""


def python(folder):
    """The command and the environment of an ARM Python that has gridloop, which is copied into `folder`."""
    qemu, root = program("qemu-aarch64-static"), cached_root()
    for package in ("agents", "cosim", "hil"):
        shutil.copytree(ROOT / package, folder / package)
    (metadata := folder / f"gridloop-{version('gridloop')}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gridloop\nVersion: {version('gridloop')}\n")
    # qemu falls back on the host's files where the root has none, so -S keeps the host's packages out.
    command = [qemu, "-cpu", CPU, "-L", root, root / "usr/bin/python3", "-S", "-P"]
    return command, {"PYTHONPATH": f"{folder}:{root / 'wheels'}", "OPENBLAS_NUM_THREADS": "1"}


def cached_root():
    recipe = b"".join(path.read_bytes() for path in (Path(__file__), REQUIREMENTS, CONSTRAINTS))
    cache = platformdirs.user_cache_path("gridloop-tests", ensure_exists=True) / "arm64"
    root = cache / hashlib.sha256(recipe).hexdigest()[:12]
    with FileLock(cache.with_suffix(".lock")):
        if not root.exists():
            partial = cache / "partial"
            # A root that was used lately may be serving another checkout.
            for old in cache.glob("*"):
                if old == partial or time.time() - old.stat().st_mtime > KEEP_S:
                    shutil.rmtree(old)
            partial.mkdir(parents=True)
            _unpack_debian(partial)
            _install_wheels(partial)
            (partial / "proc").mkdir(exist_ok=True)
            (partial / "proc/cpuinfo").write_text("".join(map(CPUINFO.format, range(os.cpu_count()))))
            partial.rename(root)
        root.touch()
    return root


def _unpack_debian(root):
    apt_get, dpkg_deb = program("apt-get"), program("dpkg-deb")
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        # Started by root, apt downloads as a user of its own.
        state.chmod(0o755)
        for folder in ("lists/partial", "archives/partial"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        (state / "apt.conf").write_text(APT.format(state))
        apt = apt_get, "-qq", "--config-file", state / "apt.conf"
        _call(*apt, "update")
        _call(*apt, "install", "--download-only", "--no-install-recommends", *DEBIAN)
        for package in sorted(state.glob("archives/*.deb")):
            _call(dpkg_deb, "-x", package, root)
    # From Debian 13 on, the packages leave this link to the installer.
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")


def _install_wheels(root):
    release = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    libc = (root / "lib/aarch64-linux-gnu/libc.so.6").read_bytes()
    newest = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", libc)))
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, newest + 1))]
    _call(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"),
        *(f"--platform={tag}_aarch64" for tag in tags),
        *("--python-version", release, "--target", root / "wheels", "-r", REQUIREMENTS, "-c", CONSTRAINTS),
    )


def _call(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
