"""A damaged cache is noticed and made again."""

import re
import zipfile

import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

from cosim.deploy.wheelhouse import Wheelhouse
from cosim.grids import library


def flipped(content):
    """The first digit after a decimal point changes, so that JSON still parses."""
    at = match.end() - 1 if (match := re.search(rb"0\.03", content)) else len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGES = {"flipped": flipped, "truncated": lambda content: content[: len(content) // 2], "emptied": lambda _: b""}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_a_damaged_simbench_cache_is_made_again(tmp_path, monkeypatch, suffix, damage):
    extracted, text = [], pp.to_json(pandapower.networks.simple_four_bus_system()).encode()
    monkeypatch.setenv("GRIDLOOP_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "_extract", lambda code: extracted.append(code) or (text, pd.DataFrame({"a": [1.0]})))
    library._simbench("small")
    sound = (path := library.cache_folder() / f"small.{suffix}").read_bytes()
    path.write_bytes(DAMAGES[damage](sound))
    for _ in range(2):
        net, _ = library._simbench("small")
        assert (net.load.p_mw.tolist(), len(extracted), path.read_bytes()) == ([0.03, 0.03], 2, sound)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_wheel_is_made_again(tmp_path, monkeypatch, damage):
    def make(to):
        made.append(to)
        with zipfile.ZipFile(to / "a.whl", "w") as wheel:
            wheel.writestr("a.py", "x = 0.03")

    monkeypatch.setenv("GRIDLOOP_WHEELS", str(tmp_path))
    made = []
    path = Wheelhouse()._cached("a", make)
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    for _ in range(2):
        assert (zipfile.Path(Wheelhouse()._cached("a", make), "a.py").read_text(), len(made)) == ("x = 0.03", 2)
