"""pyproject.toml declares what is imported and nothing else, and constraints.txt pins it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import metadata, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

from hil.drivers import PROTOCOLS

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


def installed_with(*groups):
    """The distributions that pip installs for these groups on this platform, with all that they need."""
    waiting, seen = [(line, "") for group in groups for line in GROUPS[group]], set()
    while waiting:
        line, parents_extra = waiting.pop()
        if (each := Requirement(line)).marker is None or each.marker.evaluate({"extra": parents_extra}):
            new = {(canonicalize_name(each.name), extra) for extra in ("", *each.extras)} - seen
            seen |= new
            waiting += [(needed, extra) for name, extra in new for needed in requires(name) or ()]
    return {name for name, _ in seen}


def is_under_the_gpl(name):
    """The Lesser GPL does not count. A licence's full text may name others, so only its title is read."""
    about = metadata(name)
    claims = [about.get("License-Expression", ""), about.get("License", "")[:60], *about.get_all("Classifier", [])]
    return any(re.search(r"(?i)\bA?GPL|GNU (Affero )?General Public", claim) for claim in claims)


def test_only_the_tests_and_the_dynamics_extra_install_a_library_under_the_gpl():
    assert set(filter(is_under_the_gpl, installed_with(*FOR_USERS))) == {"andes", "kvxopt"}
    assert not {"andes", "kvxopt"} & installed_with(*set(FOR_USERS) - {"dynamics"})
    assert is_under_the_gpl("c104")


def test_the_extra_that_is_named_as_a_protocol_has_its_libraries():
    for protocol, settings in PROTOCOLS.items():
        for library in settings.libraries:
            assert set(map(canonicalize_name, DISTRIBUTIONS[library.partition(".")[0]])) & declared(protocol).keys()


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
