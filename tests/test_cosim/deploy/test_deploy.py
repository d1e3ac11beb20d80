"""The parts of deployment that need no lab."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest
from lab import call
from support import ROOT, program

from cosim.batch.input_bundle import software_versions
from cosim.deploy import preflight
from cosim.deploy.inventory import Host
from cosim.deploy.platforms import Platform
from cosim.deploy.services import environment, templates
from cosim.deploy.session import HostError
from cosim.deploy.wheel_builder import pack_own
from cosim.deploy.wheelhouse import Wheelhouse

PI = Platform("3.13.5", "aarch64", "2.41")
FIT = {"machine": "aarch64", "bits": 64, "glibc": "2.36", "mosquitto": "/usr/sbin/mosquitto", "busy": []}


@pytest.fixture
def house(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDLOOP_WHEELS", str(tmp_path / "wheels"))
    return Wheelhouse()


def test_the_wheel_of_what_runs_is_the_same_version_and_can_be_packed_again(tmp_path):
    with zipfile.ZipFile(first := pack_own(tmp_path)) as wheel:
        wheel.extractall(site := tmp_path / "site")
    code = (
        "import cosim, pathlib; from cosim.batch.input_bundle import software_versions;"
        "from cosim.deploy.wheel_builder import pack_own;"
        "print(cosim.__file__, software_versions()['gridloop'], pack_own(pathlib.Path('site')), sep='\\n')"
    )
    file, theirs, second = call(
        sys.executable, "-c", code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    ).splitlines()
    assert file.startswith(str(site)) and theirs == software_versions()["gridloop"]
    with zipfile.ZipFile(first) as one, zipfile.ZipFile(tmp_path / second) as other:
        assert sorted(one.namelist()) == sorted(other.namelist())
        assert {"agents/objectnet/objectnet.onnx", "cosim/examples/rural-feeder.yaml"} <= set(one.namelist())


def test_a_host_gets_this_machines_versions_for_its_own_architecture_and_python(house, monkeypatch):
    def names():
        return [house.wheel(each, PI).name for each in house.libraries(["aiomqtt", "msgspec"], PI)]

    aiomqtt, msgspec, paho = first = names()
    assert aiomqtt == f"aiomqtt-{version('aiomqtt')}-py3-none-any.whl" and paho.startswith("paho_mqtt-")
    assert msgspec.startswith(f"msgspec-{version('msgspec')}-cp313-") and "aarch64" in msgspec
    monkeypatch.delattr(subprocess, "run")
    assert names() == first


def test_a_users_project_is_built_once_and_its_folder_is_left_alone(house, tmp_path, monkeypatch):
    (project := tmp_path / "mine").mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "mine.py").write_text("A = 1\n")
    with zipfile.ZipFile(built := house.own_package(project, PI)) as wheel:
        assert wheel.read("mine.py") == b"A = 1\n" and len(list(project.iterdir())) == 2
    monkeypatch.setattr("cosim.deploy.wheelhouse._pip", lambda *_: "built again")
    assert house.own_package(project, PI) == built
    (project / "mine.py").write_text("A = 2\n")
    with pytest.raises(HostError, match="built again"):
        house.own_package(project, PI)


def test_a_library_that_reaches_results_is_never_swapped_for_another_version(house):
    with pytest.raises(HostError, match=r"numpy \S+ needs Python"):
        house.libraries(["numpy"], Platform("3.8.0", "x86_64", "2.36"))
    with pytest.raises(HostError, match="it needs numpy<1"):
        house.libraries(["numpy<1"], PI)


@pytest.mark.parametrize(
    ("facts", "offset_s", "said"),
    [
        ({"machine": "armv7l", "bits": 32}, 0, "64-bit system"),
        ({"bits": 32}, 0, "64-bit system"),
        ({"glibc": ""}, 0, "no glibc"),
        ({"mosquitto": None}, 0, "apt install mosquitto"),
        ({}, -56 * 365 * 86400, "56 years off"),
    ],
)
def test_an_unfit_host_is_told_why(facts, offset_s, said):
    host = Host(name="a", ssh="a", roles=["broker"])
    (fault,) = preflight.faults(host, FIT | facts, {}, offset_s)
    assert said in fault and not list(preflight.faults(host, FIT, {}, 3600))


def test_the_space_that_a_host_needs_follows_its_roles():
    agent, worker = (Host(name="a", ssh="a", roles=[role]) for role in ("agent", "worker"))
    free = {"free_bytes": 1e9}
    assert "1000 MB free" in preflight.lack_of_space(worker, free, False)
    assert not preflight.lack_of_space(agent, free, False) and not preflight.lack_of_space(worker, free, True)


@pytest.mark.parametrize("user", ["nobody", None])
def test_a_unit_passes_systemd_analyze_in_an_awkward_folder_and_a_misspelt_one_does_not(tmp_path, user):
    analyze = program("systemd-analyze")
    from cosim.deploy.supervision import unit_text

    def passes(text):
        (unit := tmp_path / "gridloop-worker.service").write_text(text)
        command = [analyze, "verify", "--recursive-errors=no", unit]
        return subprocess.run(command, capture_output=True, timeout=60).returncode == 0

    service = {"name": "worker", "folder": "worker-0a", "release": "1b"}
    text = unit_text(templates()["gridloop.service"], """/a b/%Z $x 'q' "r" ; #""", service, user)
    assert passes(text) and not passes(text.replace("Restart=", "Restrat=")) and not passes(text.replace("%%", "%"))


def test_compose_reads_its_file_which_publishes_no_port(tmp_path):
    compose = shutil.which("docker-compose") or pytest.skip("docker-compose is not installed")
    variables = os.environ | {"GRIDLOOP_USER": "1000:1000", "GRIDLOOP_LAB": str(tmp_path)}
    text = call(compose, "--file", ROOT / "deploy/compose.yaml", "config", "--format", "json", env=variables)
    services, dockerfile = json.loads(text)["services"], (ROOT / "deploy/Dockerfile").read_text()
    assert {"broker", "scheduler", "worker", "agent-1"} <= services.keys()
    assert all("ports" not in each and each["user"] == "1000:1000" for each in services.values())
    assert all(f" AS {each['build']['target']}\n" in dockerfile for each in services.values() if "build" in each)


def test_only_hosts_of_this_architecture_get_its_choice_of_kernels_and_no_other_variable():
    here = {"OPENBLAS_CORETYPE": "Haswell", "TOKEN": "secret"}
    plain = environment({}, platform.machine())
    assert environment(here, platform.machine()) == plain | {"OPENBLAS_CORETYPE": "Haswell"}
    assert environment(here, "another") == plain
