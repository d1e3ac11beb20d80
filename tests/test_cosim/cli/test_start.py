"""The command line starts without the large libraries."""

import subprocess
import sys
from argparse import _SubParsersAction
from importlib.util import find_spec

from cosim.cli import main, parser

HELP = """
import contextlib, sys
before = set(sys.modules)
from cosim.cli import main
with contextlib.suppress(SystemExit):
    main(["hil", "run", "--help"])
loaded = {name.partition(".")[0] for name in sys.modules.keys() - before}
sys.exit(" ".join(loaded - sys.stdlib_module_names - {"cosim"}) or None)
"""


def test_help_imports_only_the_standard_library():
    done = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "") and "--arm" in done.stdout


def commands(of):
    inner = [action.choices for action in of._actions if isinstance(action, _SubParsersAction)]
    return [each for child in inner[0].values() for each in commands(child)] if inner else [of]


def test_every_command_has_its_function_and_preloads_modules_that_exist():
    found = commands(parser())
    assert len(found) > 25
    for command in found:
        assert callable(command.get_default("main")), command.prog
        assert all(map(find_spec, command.get_default("preload"))), command.prog


def test_experience_train_never_overwrites_a_file(write, capsys):
    model = write("kept", "model.json")
    assert main(["experience", "train", "--out", str(model)]) == 2
    assert "never overwritten" in capsys.readouterr().err and model.read_text() == "kept"
