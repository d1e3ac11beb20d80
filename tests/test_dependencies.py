"""pyproject.toml declares what is imported and nothing else, and constraints.txt pins it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
GROUPS = {"plain": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
PACKAGES, FOR_USERS = (
    ("agents", "cosim", "hil"),
    ("plain", "train", "dynamics", "dnp3", "iec104", "ocpp", "opcua", "gym", "fmi", "helics"),
)
USED_WITHOUT_IMPORT = {
    "bokeh": "the pages inline its JavaScript files",
    "onnxscript": "torch exports a model with it",
    "pip": "`gridloop deploy` runs it",
    "supervisor": "`gridloop deploy` installs it on the hosts",
    "tzdata": "zoneinfo reads it where the system has no time zones",
}
DISTRIBUTIONS = packages_distributions()


def declared(*groups):
    requirements = [Requirement(line) for group in groups for line in GROUPS[group]]
    return {canonicalize_name(each.name): each for each in requirements}


def imported(*folders):
    """By top-level module from outside the project, the distributions that provide it."""
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    modules = set()
    for node in (node for path in files for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module.partition(".")[0])
    scripts = {path.stem for path in files if path.relative_to(ROOT).parts[0] not in PACKAGES}
    outside = modules - sys.stdlib_module_names - {*PACKAGES, *scripts}
    return {module: set(map(canonicalize_name, DISTRIBUTIONS.get(module, [module]))) for module in outside}


def undeclared(folders, groups):
    names = declared(*groups).keys()
    return {module for module, providers in imported(*folders).items() if not providers & names}


def test_all_that_the_packages_import_is_declared_for_users():
    # Only pytest itself loads the plugin that imports it.
    assert undeclared(PACKAGES, FOR_USERS) == {"pytest"}


def test_all_that_tests_and_benchmarks_import_is_declared():
    assert not undeclared(("tests", "benchmarks"), GROUPS)


def test_all_that_is_declared_for_users_is_used():
    assert declared(*FOR_USERS).keys() - set().union(*imported(*PACKAGES).values()) == USED_WITHOUT_IMPORT.keys()


def test_all_that_is_declared_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = {canonicalize_name(name): pin for name, _, pin in (line.partition("==") for line in lines) if pin}
    wanted = declared(*GROUPS)
    assert wanted.keys() - pins.keys() == {"pip", "torch"}
    assert not [name for name, pin in pins.items() if name in wanted and pin not in wanted[name].specifier]
