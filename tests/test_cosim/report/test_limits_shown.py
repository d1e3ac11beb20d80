"""The report draws each branch's own limit, and hides no step that diverged or lost load."""

import json
import re
from itertools import combinations

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest
from support import LV, NOON, ROOT, resolved, wide

import cosim
from agents import Controller, Decision, Event
from cosim.report import page
from cosim.report.run_plots import RunPlots


def drawn(result):
    """The text of a run's report, the timeline's axes by title, and the map."""
    plots = RunPlots(result)
    axes = {ax.get_title("left") or ax.get_title(): ax for ax in plots.timeline().axes}
    return page.write_report(result).read_text("utf-8"), axes, plots.grid()


def limits_of(ax):
    return sorted(line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == "--")


def shaded_hours(ax, label):
    [spans] = [each for each in ax.collections if each.get_label() == label]
    return sum(np.ptp(path.vertices[:, 0]) for path in spans.get_paths()) * 24


def feeder(tmp_path, limits):
    net = pandapower.networks.create_cigre_network_mv()
    net.line["max_loading_percent"] = limits
    pp.to_json(net, tmp_path / "feeder.json")
    return tmp_path / "feeder.json"


def test_the_steps_of_a_collapse_are_named_and_shaded(simulate):
    collapse = {"kind": "step", "target": "load", "scale": 9, "at": "15min", "duration": "30min"}
    text, axes, _ = drawn(simulate("pandapower:case33bw", time={"duration": "1h"}, disturbances=[collapse]))
    assert "no solution in 2 of 4 steps" in text and "<b>Unknown</b>" in text
    assert shaded_hours(axes["Voltage, lowest to highest"], "no solution") == pytest.approx(0.5)


def test_the_steps_and_buses_of_a_blackout_are_marked(simulate):
    outage = {"kind": "outage", "target": "line", "index": 4, "at": "30min", "duration": "45min"}
    text, axes, grid = drawn(simulate(time=NOON, disturbances=[outage]))
    assert "Load was cut off in 3 of 8 steps" in text
    assert shaded_hours(axes["Voltage, lowest to highest"], "load cut off") == pytest.approx(0.75)
    assert len(grid.axes[0].collections[-1].get_offsets()) == 3


def test_each_limit_of_a_grid_file_is_drawn(simulate, tmp_path):
    result = simulate(feeder(tmp_path, [50] + [80] * 14))
    text, axes, _ = drawn(result)
    ax = axes["Highest loading"]
    assert limits_of(ax) == [50, 80, 100] and "points above its limit" in text
    [curve] = [line for line in ax.lines if line.get_label() == "lines with a limit of 50 %"]
    assert curve.get_ydata()[0] == wide(result, "line.loading_percent")[0, 0]


def test_with_many_limits_each_loading_is_divided_by_its_own(simulate, tmp_path):
    result = simulate(feeder(tmp_path, limits := np.arange(40, 55)))
    ax = drawn(result)[1]["Highest loading"]
    [curve] = [line for line in ax.lines if line.get_label() == "lines"]
    assert (limits_of(ax), ax.get_ylabel()) == ([100], "% of its own limit")
    assert curve.get_ydata()[0] == pytest.approx((100 * wide(result, "line.loading_percent") / limits).max())


def test_a_folder_with_no_limits_in_its_layout_has_the_scenarios(simulate):
    result = simulate(time=NOON, objective={"max_loading_percent": 70})
    layout = result.read_json("layout.json")
    del layout["max_loading_percent"]
    (result.folder / "layout.json").write_text(json.dumps(layout))
    assert limits_of(drawn(result)[1]["Highest loading"]) == [70]


def test_lines_without_a_rating_get_a_note():
    for grid, unrated in (("case33bw", True), ("case30", False)):
        assert any("no rating" in note for note in resolved(f"pandapower:{grid}").model.notes) == unrated


def test_a_constant_marginal_cost_is_drawn_flat_and_voltage_labels_do_not_overlap(simulate, tmp_path):
    net = pandapower.networks.case30()
    net.poly_cost["cp2_eur_per_mw2"] = 1e-7
    del net.bus["geo"]
    pp.to_json(net, tmp_path / "grid.json")
    time = {"duration": "4h", "step": "1h"}
    _, axes, grid = drawn(simulate(tmp_path / "grid.json", time=time, disturbances=[{"kind": "load_noise"}]))
    assert np.ptp(axes["Prices"].get_ylim()) >= 0.00199
    grid.draw_without_rendering()
    boxes = [text.get_window_extent() for text in grid.axes[0].texts if "." in text.get_text()]
    assert len(boxes) == 30 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_transmission_example_holds_its_generators_limits(tmp_path):
    scenario = cosim.load_scenario("transmission", {"time.duration": "3h"})
    assert cosim.run(scenario, tmp_path / "run", report=False).summary["violation_share"] == 0


def test_the_manuals_scenario_shows_its_caps_its_violations_and_its_bills(simulate, write):
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/limits.md").read_text("utf-8"), re.S)
    result = simulate(cosim.load_scenario(write(text)))
    text, axes, _ = drawn(result)
    assert limits_of(axes["Power"]) == [-100, 250]
    assert "ext_grid" in set(result.table("violations").target) and "bus 16 (Bus R15)" in text
    highest = result.table("bill").nlargest(1, "eur").iloc[0]
    assert f"({highest['name']})</td><td>{highest.import_kwh:,.1f}</td><td>0.0</td><td>{highest.eur:,.2f}<" in text


class Talks(Controller):
    def step(self, state, observation, inbox):
        self.steps = getattr(self, "steps", -1) + 1
        return Decision(events=[] if self.steps % 2 else [Event(f"kind {self.steps // 2}")])


def test_events_of_many_kinds_share_the_last_row(tmp_path):
    result = cosim.run({"grid": LV, "time": NOON | {"duration": "10h"}, "controller": Talks}, tmp_path, report=False)
    ax, kinds = RunPlots(result).timeline().axes[0], [f"kind {number}" for number in range(20)]
    assert [label.get_text() for label in ax.get_yticklabels()][:16] == [*kinds[:15], "5 other kinds"]
    assert len(ax.collections[15].get_paths()) == 5
