import gc
import itertools
import signal

import pytest
from hypothesis import settings
from lab import Processes
from support import LV, scenario

import cosim
from cosim.kernel.machine_code import compiled_stages
from cosim.kernel.phases import stages as phase_stages

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# With torch and pandapower loaded, a full collection stops a test with deadlines for most of a second.
gc.set_threshold(20_000, 20, 1000)


def pytest_sessionstart():
    # In the background or under nohup these are ignored, and the processes that the tests signal would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in {"SIGHUP", "SIGQUIT"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    # The first compilation must not count against a test's deadline, or stand in its output.
    compiled_stages(phase_stages)


@pytest.fixture(scope="session")
def simulate(tmp_path_factory):
    """Run a scenario, given as its keys or as a Scenario, into a new folder."""
    base, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def run(grid=LV, report=False, **keys):
        made = grid if isinstance(grid, cosim.Scenario) else scenario(grid, **keys)
        return cosim.run(made, base / str(next(numbers)), report=report)

    return run


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="study.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return to_file


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


SLOW_FILES = (
    "test_endings",
    "test_training",
    "test_deploy_lab",
    "test_batch",
    "test_grids",
    "test_run",
    "test_faults",
    "test_install",
    "test_dynamics",
    "test_runs",
    "test_transports",
    "test_recovery",
)


def pytest_collection_modifyitems(items):
    """The long files go first, so that the processes which share the tests end together."""
    items.sort(key=lambda item: (*SLOW_FILES, item.path.stem).index(item.path.stem))
