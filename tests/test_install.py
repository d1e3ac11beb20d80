"""What users install, in clean environments outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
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


def link_requirements(site, name, extras=(), done=None):
    """What a distribution declares that it needs, and nothing else, from this environment. pip would take minutes."""
    done = set() if done is None else done
    (own,) = distributions(name=name, path=[str(site)] if name == "gridloop" else sys.path)
    for file in own.files if name != "gridloop" else ():
        if not (site / file.parts[0]).exists():
            (site / file.parts[0]).symlink_to(own.locate_file(file.parts[0]))
    for each in map(Requirement, own.requires or ()):
        wanted = not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if wanted and (key := (each.name.lower(), *sorted(each.extras))) not in done:
            done.add(key)
            link_requirements(site, each.name, each.extras, done)
    return {key[0] for key in done}


def test_a_plain_install_from_git_or_a_wheel_runs_the_example_without_torch(repository, tmp_path):
    venv.create(env := tmp_path / "env")
    scripts, site = (Path(sysconfig.get_path(n, vars={"base": env})) for n in ("scripts", "purelib"))
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    call(*pip, "wheel", "--no-deps", f"git+{repository.as_uri()}", cwd=tmp_path)
    call(*pip, "install", "--no-deps", *tmp_path.glob("*.whl"), cwd=tmp_path)
    assert not {"torch", "andes"} & link_requirements(site, "gridloop")

    call(scripts / "gridloop", "run", "rural-feeder", "--out", "run", cwd=tmp_path)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["status"], summary["steps"], summary["controller"]) == ("ok", 672, "objectnet")
    refused = subprocess.run(
        [scripts / "gridloop", "train", "rural-feeder", "--out", "m.onnx"], capture_output=True, text=True, timeout=60
    )
    assert refused.returncode == 2
    assert "[train]" in refused.stderr
    shutil.rmtree(tmp_path / "env")
