"""What users install, in clean environments outside the checkout."""

import json
import shutil
import subprocess
import sys
import venv

import pytest
from support import ROOT, program


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed."""
    folder, git = tmp_path_factory.mktemp("repository"), program("git")
    for name in call(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    call(git, "init", "--quiet", cwd=folder)
    call(git, "add", ".", cwd=folder)
    call(git, "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "--quiet", "-m", "all", cwd=folder)
    return folder


def test_a_plain_install_from_git_or_a_wheel_runs_the_example_without_torch(repository, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    install = [scripts / "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt"]
    call(*install, f"git+{repository.as_uri()}", cwd=tmp_path)
    assert "torch" not in call(scripts / "pip", "list", cwd=tmp_path)
    assert "rural-feeder" in call(scripts / "gridloop", "examples", cwd=tmp_path)
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository, cwd=tmp_path)
    call(*install, "--force-reinstall", "--no-deps", *tmp_path.glob("*.whl"), cwd=tmp_path)

    call(scripts / "gridloop", "run", "rural-feeder", "--out", "run", cwd=tmp_path)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["status"], summary["steps"], summary["controller"]) == ("ok", 672, "objectnet")
    refused = subprocess.run(
        [scripts / "gridloop", "train", "rural-feeder", "--out", "m.onnx"], capture_output=True, text=True, timeout=60
    )
    assert refused.returncode == 2
    assert "[train]" in refused.stderr
    shutil.rmtree(tmp_path / "env")
