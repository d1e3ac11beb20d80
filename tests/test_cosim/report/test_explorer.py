"""report.html in Chromium. What it shows is checked against the run's tables."""

import json
import re
import shlex
import shutil

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
from browser import WALL, chromium, settled, visit
from support import LV, ROOT, wide

import cosim
from agents import Controller, Decision
from cosim.cli import main
from cosim.report import embedding
from cosim.report.findings import findings
from cosim.report.page import write_report
from cosim.report.run_data import RunData

ZONE = "Europe/Berlin"
ODD_NAME = '</script><img src=x onerror="alert(1)"> $$x^$$'
FEEDER = f"""version: 1
grid: {LV}
time: {{start: 2016-08-12, duration: 2d}}
disturbances: [{{kind: load_noise}}]
controller: none
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def overloaded(tmp_path_factory):
    """A feeder whose PV overloads its transformer, with a run under `balance` beside it."""
    folder = tmp_path_factory.mktemp("explorer")
    (folder / "feeder.yaml").write_text(FEEDER)
    assert main(["run", str(folder / "feeder.yaml"), "--against", "balance", "--out", str(folder / "run")]) == 0
    return cosim.Result(folder / "run")


def click(page, selector):
    page.locator(selector).first.click()
    settled(page)


def find(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")
    settled(page)


def panel(page, title):
    return page.locator(".panel:visible").filter(has=page.locator("h3", has_text=title)).first


def readouts(page, title):
    """By the label of each curve of a panel, its value at the cursor."""
    keys = (
        panel(page, title)
        .locator(".key:has(b)")
        .evaluate_all("keys => keys.map(k => [k.childNodes[1].data, k.lastChild.textContent])")
    )
    return {label: text.replace("−", "-").replace(",", "") for label, text in keys}


def clock_text(time):
    local = time.tz_convert(ZONE)
    return f"{local.day} {local:%b %Y %H:%M}"


def row_at(result, table, time, index):
    return result.table(table).set_index(["time", "index"]).loc[time, index]


def windows(page):
    """The span of steps that each drawn plot over time shows."""
    return page.evaluate(
        "explorer.traces.plots.filter(p => p.isVisible).map(p => [p.figure.x_range.start, p.figure.x_range.end])"
    )


def test_one_click_finds_the_worst_violations_element_time_and_cause(browser, overloaded):
    worst = overloaded.table("trafo", names=True).nlargest(1, "loading_percent").iloc[0]
    fed = overloaded.table("sgen", names=True).query("time == @worst.time")
    # The browser is in another zone than the scenario.
    with visit(browser, overloaded.folder / "report.html", timezone_id="America/Denver") as page:
        settled(page)
        page.fill("#slider", "0")
        settled(page)
        assert (page.inner_text("#time b"), page.inner_text("#counts")) == ("12 Aug 2016 00:00", "")
        click(page, ".item")
        assert page.inner_text("#element h2") == worst["name"]
        assert page.inner_text("#time b") == clock_text(worst.time)
        assert page.inner_text("#counts") == "◆ 1 branch overloaded"
        causes = page.inner_text("#causes")
        assert f"loading {worst.loading_percent:.1f} %, overload" in causes
        assert "Net generation" in causes and f"inverters {1000 * fed.p_mw.sum():.1f} kW" in causes
        assert readouts(page, "Loading") == {"actual": f"{worst.loading_percent:.1f}"}
        click(page, "#causes .link")
        largest = fed.nlargest(1, "p_mw").iloc[0]
        assert page.inner_text("#element h2") == largest["name"]
        assert float(readouts(page, "Active power")["available"]) == pytest.approx(
            1000 * largest.p_available_mw, abs=0.02
        )


def test_the_views_go_on_if_bokeh_never_reports_a_paint(browser, overloaded):
    with visit(browser, overloaded.folder / "report.html") as page:
        settled(page)
        assert "overloaded" in page.inner_text("#counts")
        page.evaluate("""() => {
            const shown = [explorer.diagram, ...explorer.traces.plots].filter(({ view }) => view);
            for (const { view } of shown) view._ready = new Promise(() => {});
        }""")
        worst = page.evaluate("explorer.state.step")
        for step, overloaded_then in [(0, False), (worst, True), (0, False)]:
            page.evaluate("(step) => explorer.state.set({step, window: [step, step + 8]})", step)
            settled(page)
            assert ("overloaded" in page.inner_text("#counts")) == overloaded_then
            assert {start for start, _ in windows(page)} == {step}


def test_two_controllers_are_overlaid_and_a_set_point_stands_beside_what_was_done(browser, overloaded):
    worst, other = (
        overloaded.table("trafo").nlargest(1, "loading_percent").iloc[0],
        cosim.Result(overloaded.folder / "against/balance"),
    )
    with visit(browser, overloaded.folder / "report.html", WALL) as page:
        settled(page)
        click(page, ".item")
        click(page, "#overlay input")
        under_balance = row_at(other, "trafo", worst.time, 0).loading_percent
        assert under_balance < 101 < worst.loading_percent
        assert readouts(page, "Loading") == {"none": f"{worst.loading_percent:.1f}", "balance": f"{under_balance:.1f}"}
        dashes = (
            panel(page, "Loading")
            .locator("line")
            .evaluate_all("lines => lines.map(l => l.getAttribute('stroke-dasharray'))")
        )
        assert len(set(dashes)) == 3

        click(page, "#runs >> text=balance")
        assert page.inner_text("#counts") == ""
        assert f"{other.summary['cost_eur']['total']:,.2f} EUR" in page.inner_text("#figures")
        given = other.table("setpoint").query("point == 'storage.p_mw' and time == @worst.time").iloc[0]
        find(page, f"battery {given['index']}")
        shown = {label: float(text) for label, text in readouts(page, "Active power").items()}
        done_mw = row_at(other, "storage", worst.time, given["index"]).p_mw
        assert shown == pytest.approx({"actual": 1000 * done_mw, "set-point": 1000 * given.value}, abs=0.06)


def test_the_diagram_names_what_is_pointed_at_and_all_plots_zoom_together(browser, overloaded):
    with visit(browser, overloaded.folder / "report.html") as page:
        settled(page)
        page.fill("#slider", "50")
        settled(page)
        corner = page.locator("#diagram").bounding_box()
        x, y = np.add(
            page.evaluate("explorer.diagram.pixelOf(explorer.grid.find('bus', 5))"), (corner["x"], corner["y"])
        )
        page.mouse.move(x, y)
        name, voltage = overloaded.names("bus")[5], wide(overloaded, "bus.vm_pu")[50, 5]
        assert page.inner_text("#tip").startswith(f"{name}\nbus 5: {voltage:.3f} pu")
        page.mouse.click(x, y)
        settled(page)
        assert (page.inner_text("#element h2"), readouts(page, "Voltage")) == (name, {"actual": f"{voltage:.3f}"})

        assert windows(page)[:2] == [[0, 192]] * 2
        plot = panel(page, "Voltage").locator(".plot").bounding_box()
        page.mouse.move(plot["x"] + 0.4 * plot["width"], y := plot["y"] + 30)
        page.mouse.down()
        page.mouse.move(plot["x"] + 0.6 * plot["width"], y, steps=4)
        page.mouse.up()
        settled(page)
        first, *others = windows(page)
        assert 30 < first[1] - first[0] < 60 and others and all(each == first for each in others)
        click(page, "text=Whole run")
        assert windows(page)[:2] == [[0, 192]] * 2


def test_a_downsampled_page_keeps_every_extreme_and_the_steps_of_the_worst_violation(
    browser, overloaded, monkeypatch, tmp_path
):
    monkeypatch.setattr(embedding, "MAX_STEPS", 60)
    monkeypatch.setattr(
        "cosim.report.page.write_page", lambda _, text: (tmp_path / "page.html").write_text(text, "utf-8")
    )
    write_report(overloaded)
    with visit(browser, tmp_path / "page.html") as page:
        settled(page)
        for key, row in (("bus.vm_pu", 5), ("sgen.p_mw", 2), ("trafo.loading_percent", 0)):
            script = "async (wanted) => (await explorer.source.series(0, [wanted]))[0]"
            series, values = page.evaluate(script, [key, row]), wide(overloaded, key)[:, row]
            buckets = np.split(values, series["edges"][1:-1])
            assert len(buckets) < 50
            for part, extreme in (("low", min), ("high", max)):
                assert list(series[part]) == pytest.approx(
                    list(map(extreme, buckets)), abs=2e-5 * np.ptp(values) + 1e-7
                )
        assert "worst values" not in page.inner_text("#time") and f"{values.max():.1f} %" in page.inner_text(".item")
        page.fill("#slider", "0")
        settled(page)
        assert "worst values of" in page.inner_text("#time")


def test_the_runs_of_a_page_share_its_size_and_keep_their_peaks(browser, overloaded, monkeypatch, tmp_path):
    folder = shutil.copytree(overloaded.folder, tmp_path / "run")
    for copy in "abc":
        shutil.copytree(folder / "against/balance", folder / "against" / copy)

    def data_bytes():
        text = write_report(cosim.Result(folder)).read_text("utf-8")
        return sum(map(len, re.findall(r'id="data-(?:about|values)">(.*?)</script>', text)))

    most = data_bytes() * 2 // 3
    monkeypatch.setattr("cosim.report.page.MAX_DATA_BYTES", most)
    assert most / 2 < data_bytes() <= most
    with visit(browser, folder / "report.html") as page:
        settled(page)
        edges = "async (key) => (await explorer.source.series(0, [[key, 0]]))[0].edges.length"
        assert page.evaluate(edges, "bus.vm_pu") < page.evaluate(edges, "curve:Highest loading/transformers") == 193
        click(page, ".item")
        peak = overloaded.table("trafo").loading_percent.max()
        assert readouts(page, "Loading") == {"actual": f"{peak:.1f}"}


def test_a_folder_without_the_table_lists_the_same_violations_and_each_kind_comes_first(tmp_path):
    keys = {
        "grid": LV,
        "time": {"start": "2016-08-03 12:00", "duration": "23d"},
        "controller": "none",
        "objective": {"vm_pu": [0.995, 1.03]},
        "disturbances": [
            {"kind": "outage", "target": "line", "index": 4, "at": "5h", "duration": "2h"},
            {"kind": "step", "target": "load", "scale": 200, "at": "20h", "duration": "1h"},
        ],
    }
    result = cosim.run(keys, tmp_path / "run", report=False)
    table, found = result.table("violations"), findings(RunData(result))
    assert [(item["quantity"], item["target"]) for item in found["items"][:2]] == [
        ("diverged", "grid"),
        ("unserved_mw", "bus"),
    ]
    assert sorted(item["quantity"] for item in found["items"][2:5]) == ["loading_percent", "vm_pu", "vm_pu"]

    shutil.rmtree(result.folder / "violations")
    parts = RunData(result).violations()
    assert len(parts) > 1
    pd.testing.assert_frame_equal(pd.concat([part.to_pandas() for part in parts], ignore_index=True), table)
    assert findings(RunData(result)) == found
    assert f"Limits broken ({len(table.drop_duplicates(['target', 'index', 'quantity', 'limit']))})" in write_report(
        result
    ).read_text("utf-8")


class Logs(Controller):
    def step(self, state, observation, inbox):
        return Decision(estimates={ODD_NAME: 7.0, "load.seen_mw": observation["load.p_mw"]})


def test_a_blackout_is_traced_to_its_line_and_names_stay_text(browser, tmp_path):
    net = pandapower.networks.create_cigre_network_mv()
    net.line.loc[2, "name"], net.bus.loc[5, "name"] = ODD_NAME, ODD_NAME
    pp.to_json(net, tmp_path / "grid.json")
    outage = {"kind": "outage", "target": "line", "index": 2, "at": "30min", "duration": "15min"}
    keys = {
        "grid": str(tmp_path / "grid.json"),
        "time": {"duration": "1h"},
        "disturbances": [outage],
        "controller": Logs,
    }
    result = cosim.run(keys, tmp_path / "run")
    with visit(browser, result.folder / "report.html") as page:
        settled(page)
        click(page, ".item")
        dead = np.isnan(wide(result, "bus.vm_pu")[2]).sum()
        assert f"✕ {dead} buses without supply" in page.inner_text("#counts") and dead > 1
        assert f"{ODD_NAME}: out of service" in page.inner_text("#causes")
        click(page, "#groups >> text=Disturbances")
        click(page, ".item")
        assert (page.inner_text("#element h2"), page.inner_text("#time b")[-5:]) == (ODD_NAME, "00:30")
        find(page, "load 0")
        assert float(readouts(page, "load.seen_mw")["logged by its controller"]) == pytest.approx(
            net.load.p_mw[0], abs=0.01
        )
        assert readouts(page, ODD_NAME) == {"value": "7"}
        assert not page.locator("img").count()


def test_the_phases_have_their_view_and_the_diagram_shows_each(browser, tmp_path):
    keys = {"grid": str(ROOT / "examples/opendss/Master.dss"), "time": {"duration": "1h"}}
    result = cosim.run(keys, tmp_path)
    with visit(browser, tmp_path / "report.html") as page:
        settled(page)
        page.fill("#slider", "3")
        click(page, "#views >> text=Phases")
        voltages = {phase: wide(result, f"bus.vm_{phase}_pu")[3] for phase in "abc"}
        assert readouts(page, "Voltage of each phase") == {
            f"phase {phase}": f"{np.nanmin(own):.3f} to {np.nanmax(own):.3f}" for phase, own in voltages.items()
        }
        find(page, f"bus {np.isnan(voltages['c']).argmax()}")
        click(page, "#diagram-tools >> text='c'")
        assert "no phase c" in page.inner_text("#causes")


def test_a_dynamic_run_shows_its_machines_in_seconds(browser, simulate):
    result = simulate(
        cosim.load_scenario("two-area-fault", {"controller": "avr", "time.duration": "1.4s"}), report=True
    )
    with visit(browser, result.folder / "report.html", WALL) as page:
        settled(page)
        page.fill("#slider", "60")
        settled(page)
        assert page.inner_text("#time b") == "1.20 s"
        shown = [float(text) for text in readouts(page, "FrequencyHz").values()]
        assert shown == pytest.approx(60 * wide(result, "gen.speed_pu")[60], abs=6e-4)


@pytest.mark.parametrize("name", ["recording-0.3.0", "run-1", "diagnosis-1", "study-1"])
def test_the_page_of_a_stored_folder_draws_its_plots(browser, tmp_path, name):
    shutil.unpack_archive(ROOT / f"tests/stored/{name}.zip", tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    with visit(browser, tmp_path / "report.html") as page:
        settled(page)
        page.wait_for_selector(".plot canvas", state="attached")
        for tab in page.locator("nav button").all():
            tab.click()
            settled(page)


def test_a_dot_of_a_study_leads_to_its_row_and_the_row_to_its_run(browser, tmp_path):
    (tmp_path / "feeder.yaml").write_text(FEEDER.replace("2d", "2h").replace("08-12", "08-13 12:00"))
    study = {"scenario": "feeder.yaml", "vary": {"controller.kind": ["none", "balance"]}, "seeds": 1, "keep": "tables"}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    assert main(["batch", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "out"), "--workers", "1"]) == 0
    rows = pd.read_parquet(tmp_path / "out/results.parquet").set_index("label")
    with visit(browser, tmp_path / "out/report.html") as page:
        page.locator("figure").first.locator("canvas").first.wait_for(state="attached")
        settled(page)
        place = """() => {
            const [chart] = JSON.parse(document.getElementById("data-charts").textContent).controllers;
            const figure = document.querySelector("figure");
            const view = [...Bokeh.index].find(({ el, frame }) => frame && figure.contains(el));
            const [box, { x, y }] = [view.el.getBoundingClientRect(), chart.marks[1]];
            return [box.left + view.frame.x_scale.compute(x[0]), box.top + view.frame.y_scale.compute(y[0])];
        }"""
        page.mouse.click(*page.evaluate(place))
        assert page.get_attribute("tr[aria-current]", "id") == rows.run["balance"]
        page.click("tr[aria-current] a")
        page.wait_for_selector("#explorer")
        settled(page)
        assert f"{rows['cost_eur.total']['balance']:,.2f} EUR" in page.inner_text("#figures")


def test_the_row_of_a_study_without_tables_has_its_runs_figures_and_a_command_that_repeats_it(browser, tmp_path):
    (tmp_path / "feeder.yaml").write_text(FEEDER.replace("2d", "2h").replace("08-12", "08-13 12:00"))
    (tmp_path / "study.yaml").write_text(json.dumps({"scenario": "feeder.yaml", "seeds": 2}))
    assert main(["batch", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "o ut"), "--workers", "1"]) == 0
    row = pd.read_parquet(tmp_path / "o ut/results.parquet").iloc[1]
    with visit(browser, tmp_path / "o ut/report.html") as page:
        click(page, f"[id='{row.run}'] >> text=Show")
        assert f"{row['loading_percent.max']:.1f} %" in page.inner_text(":popover-open .cards")
        command = shlex.split(page.inner_text(":popover-open code"))
    assert main([*command[1:], "--out", str(tmp_path / "again")]) == 0
    assert cosim.Result(tmp_path / "again").summary["digest"] == row.digest
