"""A class that is written to a module of its own behaves as the original did, without the code around it."""

import linecache
import sys
import textwrap
from types import ModuleType

import pytest

from agents.interface.registry import load_function
from cosim.scenario.object_files import reference_to


@pytest.fixture
def cells(monkeypatch):
    """Runs cells as a notebook does: in `__main__`, each under a name of its own in Python's cache of source lines."""
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    main._ih = []

    def run(*sources):
        for source in map(textwrap.dedent, sources):
            main._ih.append(source)
            name = f"<cell {len(main._ih)}>"
            monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
            exec(compile(source, name, "exec"), vars(main))
        return main

    return run


CASES = {
    "imports, helpers and present values": [
        """
        import numpy as np, xml.dom.minidom, functools
        from math import sqrt as root
        GAIN, TABLE, unused = 1, np.arange(6.0).reshape(2, 3), open
        @functools.cache
        def twice(x): return 2 * x if x < 5 else twice(x - 1)
        half = lambda x: x / 2
        class Mine:
            squares = [twice(k) for k in range(3)]
            def value(self):
                return root(GAIN), half(twice(7)), TABLE.sum(0).tolist(), self.squares, xml.dom.minidom.Node.TEXT_NODE
        """,
        "GAIN = 9",
    ],
    "attributes and defaults that changed": [
        """
        LIMIT = 1
        class Mine:
            limit: float = LIMIT
            def value(self, limit=LIMIT, *, other=LIMIT): return self.limit, self.gain, limit, other, self.extra()
        """,
        "LIMIT = 2\nMine.gain = float('inf')\ndef extra(self): return LIMIT\nMine.extra = extra",
    ],
    "a base that was defined again": [
        "class Base:\n  def value(self): return 1",
        "class Mine(Base):\n  def value(self): return super().value(), Base().value()",
        "class Base:\n  def value(self): return 2",
    ],
    "an earlier class of the same name": [
        "class Mine:\n  def value(self): return 1",
        "class Mine(Mine):\n  def value(self): return 1 + super().value(), Mine is type(self)",
    ],
    "a class with no method": ["class Base:\n  def value(self): return self.gain", "class Mine(Base):\n  gain = 3"],
    "a class from a function": [
        """
        def make(gain, offset):
            class Made:
                shift = offset
                @property
                def total(self): return gain + self.shift
                @staticmethod
                def text(): return '''a
                    b'''
                def value(self): return self.total, self.text()
            return Made
        Mine = make(2, 3)
        """
    ],
    "a decorator of one's own": [
        """
        import functools
        def doubled(method):
            @functools.wraps(method)
            def inner(self): return 2 * method(self)
            return inner
        def tripled(method):
            return lambda self: 3 * method(self)
        @tripled
        def three(self): return 3
        def larger(kind):
            kind.size *= 10
            return kind
        @larger
        class Mine:
            size = 1
            @doubled
            def one(self): return 1
            @tripled
            def two(self): return 2
            def value(self): return self.one(), self.two(), three(self), self.size
        """
    ],
    "dataclasses, enums and pandas": [
        """
        import dataclasses, datetime, enum, pandas as pd
        from typing import ClassVar, NamedTuple
        class Mode(enum.Enum):
            ON = 1
        class Pair(NamedTuple):
            a: int
        @dataclasses.dataclass
        class Config:
            count: ClassVar[int] = 2
            mode: Mode = Mode.ON
            gain: float = 1.0
        CONFIG, PAIR, WAIT = Config(gain=4), Pair(5), datetime.timedelta(hours=1)
        PRICE = pd.Series([1.5, 2.5], pd.date_range("2024-03-31 01:00", periods=2, freq="h", tz="Europe/Berlin"))
        FRAME = PRICE.to_frame("a")
        class Mine:
            def value(self): return repr(CONFIG), PAIR.a, PRICE[PRICE.index[0] + WAIT], FRAME.to_csv()
        """
    ],
}


@pytest.mark.parametrize("sources", CASES.values(), ids=CASES)
def test_the_copy_gives_what_the_original_gives(cells, sources):
    original = cells(*sources).Mine
    reference = reference_to(original)
    copied = load_function(reference)
    assert copied is not original and copied().value() == original().value()
    assert reference.endswith(f".py:{original.__name__}") and reference_to(original) == reference


def test_a_module_of_the_users_goes_with_it(cells, tmp_path, monkeypatch):
    (tmp_path / "my_gains.py").write_text("def gain(): return 7")
    monkeypatch.syspath_prepend(tmp_path)
    main = cells("from my_gains import gain\nclass Mine:\n  def value(self): return gain()")
    folder = type(tmp_path)(reference_to(main.Mine)).parent
    assert (folder / "my_gains.py").read_text() == "def gain(): return 7"


def test_a_value_that_cannot_be_written_is_refused_by_name(cells):
    main = cells("import threading\nLOCK = threading.Lock()\nclass Mine:\n  def value(self): return LOCK")
    with pytest.raises(ValueError, match="Mine cannot be saved for the run: it uses the variable LOCK"):
        reference_to(main.Mine)
