"""Reading an OpenDSS script runs no program, loads no library and writes no file."""

import os
import sys
from contextlib import suppress

import numpy as np
import pytest
from dss import DSS, DSSException
from hypothesis import given, settings
from hypothesis import strategies as st

from cosim.grids.errors import GridFileError
from cosim.grids.files import read_grid
from cosim.grids.opendss import includes, process, vocabulary
from cosim.grids.opendss.script import read_script
from cosim.grids.opendss.syntax import arguments
from cosim.grids.version import content_key

HEAD = "New Circuit.c basekv=12.47\nNew Line.l bus1=sourcebus bus2=b\nNew Load.home bus1=b kw=100\n"


def commands(folder, text, **files):
    """The commands that reach OpenDSS after those of `HEAD`."""
    for name, content in {"Master.dss": HEAD + text, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_script(folder / "Master.dss").commands[4:]


def test_the_vocabulary_is_in_the_order_of_the_installed_opendss():
    executive = DSS.Executive
    names = [executive.Command(k + 1).lower() for k in range(executive.NumCommands)]
    assert vocabulary.COMMANDS.names == tuple(name for name in names if name != "//")
    assert vocabulary.OPTIONS.names == tuple(executive.Option(k + 1).lower() for k in range(executive.NumOptions))
    for command in ("clear", "new circuit.c"):
        DSS.Text.Command = command
    for kind in vocabulary.CLASSES:
        with suppress(DSSException):
            DSS.Text.Command = f"new {kind}.x"
        DSS.SetActiveClass(kind)
        DSS.ActiveClass.Name = "x"
        theirs = tuple(name.lower() for name in DSS.ActiveCircuit.ActiveDSSElement.AllPropertyNames)
        assert vocabulary.properties(kind).names == theirs


@pytest.mark.skipif(sys.platform == "win32", reason="the editor is a shell script")
def test_a_script_full_of_reports_opens_and_leaves_no_trace(tmp_path, monkeypatch):
    (editor := tmp_path / "editor.sh").write_text(f"#!/bin/sh\ntouch {tmp_path}/edited\n")
    editor.chmod(0o755)
    (tmp_path / "Master.dss").write_text(
        f"""{HEAD}Set Editor={editor} ShowExport=yes DemandInterval=true TraceControl=yes Recorder=yes DataPath=results
        New LoadShape.s npts=2 interval=1 mult=[1 2] action=dblsave
        ~ 2 1 [1 2] act=s
        New TShape.t npts=2 temp=[1 2] action=sngsave
        New Transformer.t buses=[b c]
        New RegControl.r transformer=t winding=2 deb=yes
        New PVSystem.p bus1=b debugtrace=yes
        New EnergyMeter.m Line.l 1 action=save
        New Monitor.m Line.l action=save
        Solve
        Sh voltages
        exp voltages {tmp_path}/voltages.csv
        Sa circuit dir={tmp_path}/saved
        Dump
        Plot profile
        FileEdit {editor}
        AlignFile Master.dss
        Solve mode=daily
        """
    )
    monkeypatch.chdir(tmp_path)
    assert len(read_grid("Master.dss", phases=3).sgen) == 1
    assert sorted(os.listdir()) == ["Master.dss", "editor.sh"]


@pytest.mark.parametrize(
    "line",
    [
        "DOScmd touch ran",
        "dos touch ran",
        '"doscmd" touch ran',
        "var @run=doscmd\n@run touch ran",
        "New Generator.g bus1=b UserModel=own.so",
        "New Generator.g bus1=b userm=own.so",
        "New Generator.g bus1=b D=1 own.so",
        "New Generator.g bus1=b userdata=x own.so",
        "New Generator.g bus1=b\n~ ShaftModel=own.so",
        "New Storage.s bus1=b\n~dyna=own.so",
        "New PVSystem.p bus1=b\nPVSystem.p.usermodel=own.so",
        "New PVSystem.p bus1=b\nusermodel=own.so",
        "New PVSystem.p bus1=b\nNew Monitor.m Line.l\nSelect PVSystem.p\nMore usermodel=own.so",
        "BatchEdit CapControl..* u=own.so",
    ],
)
def test_what_can_run_code_is_refused_however_it_is_written(tmp_path, line):
    number = 4 + line.count("\n")
    with pytest.raises(GridFileError, match=rf"Master.dss:{number}: .* can run a program or load a library"):
        commands(tmp_path, line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("New Isource.i bus1=b", "the class 'isource' is not supported"),
        ("New StorageController.s", "the class 'storagecontroller' is not supported"),
        ("Reduce", "the command `reduce` is not supported"),
        ("Set year=3", "the option `year` is not supported"),
        ("Set CktModel=positive", "cktmodel='positive' is not supported"),
        ("Slove", 'unknown command .*did you mean "solve"'),
        ("New Load.x kww=1", "unknown load property 'kww'"),
        ('New Load.x daily="" kw=5', "an empty value"),
        ("New Load.x kw=(a=1)", "is not a plain value"),
        ("New Load.x bus1=@lastfile", "is not a plain value"),
        ("Redirect absent.dss", "there is no 'absent.dss'"),
        ("Redirect /dev/zero", "there is no '/dev/zero'"),
        ("Redirect master.DSS", "Master.dss includes itself"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_refused_with_its_line(tmp_path, line, message):
    with pytest.raises(GridFileError, match=f"Master.dss:4: .*{message}"):
        commands(tmp_path, line)


def test_abbreviations_positions_and_comments_become_plain_commands(tmp_path):
    text = """/* Not this:
        DOScmd touch ran */
        ne line.X b, c le = 2 1  ! to the mill
        ~ r1=(1 2 /) // ohms
        var @far=mill
        Line.X.bus2=@far.1
        calcv
        op line.x term=2"""
    assert commands(tmp_path, text) == [
        'new "line.x" bus1=b bus2=c length=2 phases=1',
        'edit "line.x" r1=(1 2 /)',
        'edit "line.x" bus2=mill.1',
        "calcvoltagebases",
        'open "line.x" 2',
    ]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.text("ab1 ,=!/([{\"')]}\t~", max_size=12))
def test_opendss_reads_each_value_that_we_write_as_that_one_value(text):
    try:
        values = [each for each in arguments(text) if each.value]
        DSS.Parser.CmdString = " ".join(f"key={each.text}" for each in values) + " end=1"
    except GridFileError:
        return
    read = [(DSS.Parser.NextParam, DSS.Parser.StrValue) for _ in range(len(values) + 1)]
    assert read == [*(("key", each.value) for each in values), ("end", "1")]


@pytest.mark.parametrize(
    "name",
    ["parts\\LOADS.DSS", "PARTS/loads", r'"C:\Users\Jo Doe\Feeder\parts\loads.dss"', r"\\server\share\parts\loads.dss"],
)
def test_a_windows_path_in_any_letter_case_is_found(tmp_path, name):
    files = {"Parts/Loads.dss": b"\xef\xbb\xbf! 20 \xb0C\r\nRedirect ..\\more.dss\r\n", "More.dss": "New Load.x kw=2"}
    assert commands(tmp_path, f"Redirect {name}", **files) == ['new "load.x" kw=2']


def test_includes_that_loop_nest_or_multiply_are_refused(tmp_path, monkeypatch):
    with pytest.raises(GridFileError, match=r"b.dss:1: a.dss includes itself"):
        commands(tmp_path, "Redirect a.dss", **{"a.dss": "Compile b.dss", "b.dss": "Redirect ./A.dss"})
    chain = {f"{k}.dss": f"Redirect {k + 1}.dss\n" * 4 for k in range(20)} | {"20.dss": ""}
    with pytest.raises(GridFileError, match="nested more than 16 deep"):
        commands(tmp_path, "Redirect 0.dss", **chain)
    monkeypatch.setattr(includes, "MAX_READS", 500)
    with pytest.raises(GridFileError, match="more than 500 times"):
        commands(tmp_path, "Redirect 8.dss")


def test_files_of_numbers_are_read_here_and_not_by_opendss(tmp_path):
    text = """New LoadShape.a npts=2 mult=(file=DATA.csv col=2 header=yes)
        New LoadShape.b interval=0 csvfile=pairs.csv
        New LoadShape.c npts=9 mult=[sng=c.sng]"""
    files = {
        "data.csv": "t,p\n1,0.5\n\n2,0.25\n3,9\n",
        "pairs.csv": "0, 1\n6, 2",
        "c.sng": np.float32([3, 4]).tobytes(),
    }
    assert commands(tmp_path, text, **files) == [
        'new "loadshape.a" npts=2 npts=2 mult=[0.5 0.25]',
        'new "loadshape.b" interval=0 npts=2 hour=[0.0 6.0] mult=[1.0 2.0]',
        'new "loadshape.c" npts=9 npts=2 mult=[3.0 4.0]',
    ]
    for content, message in (
        ("0,5\n0,7", "p.txt:1: '0,5' may have a decimal comma"),
        ("1;0,5", "p.txt:1: '1;0,5' has a semicolon or a decimal comma"),
        ("1\nn/a", "p.txt:2: 'n/a' has no"),
    ):
        with pytest.raises(GridFileError, match=f"Master.dss:4: {message}"):
            commands(tmp_path, "New LoadShape.a mult=(file=p.txt)", **{"p.txt": content})


def test_coordinates_may_have_a_header_and_decimal_commas_and_an_edit_of_nothing_is_listed(tmp_path):
    assert not commands(
        tmp_path, "BusCoords xy.csv\nEdit Load.typo kw=2", **{"xy.csv": "Bus;X;Y\nB;1,5;2\nc;1.000,5;2"}
    )
    script = read_script(tmp_path / "Master.dss")
    assert script.coordinates == {"b": (1.5, 2)} and list(script.skipped) == ["an edit of the undefined load.typo"]


def test_a_change_of_an_included_file_changes_the_cache_key(tmp_path):
    keys = set()
    for kw in ("1", "22"):
        (tmp_path / "loads.dss").write_text(f"New Load.x bus1=b kw={kw}")
        if not keys:
            (tmp_path / "Master.dss").write_text(HEAD + "Redirect loads.dss")
        keys.add(content_key(str(tmp_path / "Master.dss")))
    assert len(keys - {None}) == 2


def test_opendss_has_a_deadline(tmp_path, monkeypatch):
    endless = "Load.home.kw=1e9 vminpu=0 vlowpu=0\nSet MinIterations=2000000000 MaxIterations=2000000000\nSolve"
    commands(tmp_path, endless)
    monkeypatch.setattr(process, "DEADLINE_S", 2.0)
    with pytest.raises(GridFileError, match="has not read it within 2 s"):
        read_grid(tmp_path / "Master.dss", phases=3)
