import subprocess
import sys

import pytest
import simbench

from agents.interface.registry import BUILT_IN
from cosim.cli import main
from cosim.disturbances import KINDS
from cosim.grids.library import bundled_networks
from cosim.grids.standard_profiles import standard_columns
from cosim.models.dynamic.case import BUNDLED
from hil.drivers import PROTOCOLS


def listed(capsys, *arguments):
    assert main(["list", *arguments]) == 0
    return dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    ("what", "names"),
    [
        ("controllers", BUILT_IN),
        ("protocols", PROTOCOLS),
        ("disturbances", [kind for kind, each in KINDS.items() if each.__module__.startswith("cosim.")]),
    ],
)
def test_every_built_in_kind_is_listed(capsys, what, names):
    assert set(listed(capsys, what)) == set(names)


def test_the_grids_are_those_of_the_libraries(capsys):
    libraries = {"simbench": simbench.collect_all_simbench_codes(), "pandapower": bundled_networks(), "andes": BUNDLED}
    assert set(listed(capsys, "grids")) == {f"{key}:{name}" for key, names in libraries.items() for name in names}


def test_the_profiles_are_simbenchs_and_name_their_table(capsys):
    tables = {name: what.partition(":")[0] for name, what in listed(capsys, "profiles").items() if name != "none"}
    loads = {column.removesuffix("_pload") for column in standard_columns(True) if column.endswith("_pload")}
    assert {name for name, table in tables.items() if "load" in table} == loads
    assert {name for name, table in tables.items() if "sgen" in table} == set(standard_columns(False))


def test_words_narrow_the_list(capsys):
    assert list(listed(capsys, "grids", "Kerber", "village", "typical")) == ["pandapower:create_kerber_dorfnetz"]
    assert main(["list", "grids", "atlantis"]) == 2


def test_listing_imports_no_simulator():
    code = "import sys; from cosim.cli import main; main(['list', 'grids']); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, timeout=60)
