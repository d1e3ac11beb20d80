"""A controller's own signals are recorded and plotted, and a result shows itself."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import LV, NOON, wide

import cosim
from agents import Controller, Decision

ODD_NAME = "<b>$x^$"


class Logs(Controller):
    distributed, rounds, forecasts = True, 1, ()

    def step(self, state, observation, inbox):
        signals = {"round": observation.round, "load.seen_kw": 1000 * observation["load.p_mw"]}
        if observation.round == 0:
            signals |= {ODD_NAME: [True, np.inf, np.nan], "storage.value_eur_per_kwh": 0.25}
        return Decision(estimates=signals)


def logging_run(folder, transport, report=False):
    keys = {"grid": LV, "name": "<img src=x>", "time": NOON, "controller": {"kind": Logs, "transport": transport}}
    keys["controller"]["agents"] = 2
    return cosim.run(keys, folder, report=report)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    yield logging_run(tmp_path_factory.mktemp("signals"), "inproc", report=True)
    pyplot.close("all")


def test_the_table_has_each_value_of_each_agent(result):
    table = result.table("signal")
    assert list(table) == ["time", "agent", "name", "index", "value"]
    signals = dict(list(table.groupby("name")))
    assert signals.keys() == {"round", "load.seen_kw", ODD_NAME}
    assert list(signals["round"].value) == [1] * 16 and list(signals["round"].agent) == [0, 1] * 8
    seen = signals["load.seen_kw"].pivot(index="time", columns="index", values="value")
    demand = result.table("load").pivot(index="time", columns="index", values="p_demand_mw")
    pd.testing.assert_frame_equal(seen, 1000 * demand)
    np.testing.assert_equal(signals[ODD_NAME][["index", "value"]][:3].to_numpy(), [[0, 1], [1, np.inf], [2, np.nan]])
    assert (wide(result, "storage.value_eur_per_kwh") == 0.25).all()


@pytest.mark.parametrize("transport", ["zmq", "mqtt"])
def test_every_transport_gives_the_same_table(result, transport, tmp_path):
    pd.testing.assert_frame_equal(logging_run(tmp_path, transport).table("signal"), result.table("signal"))


def test_the_report_plots_them_and_their_names_stay_text(result):
    page = (result.folder / "report.html").read_text()
    assert '"title":"Controller"' in page and "load.seen_kw" in page and ODD_NAME not in page


@pytest.mark.parametrize(("signals", "words"), [({"z": 1j}, "z is complex"), ({"": 1}, "name"), ({"a": "x"}, "'a'")])
def test_a_signal_that_cannot_be_stored_fails_the_run_by_name(signals, words, tmp_path):
    class Odd(Controller):
        def step(self, state, observation, inbox):
            return Decision(estimates=signals)

    with pytest.raises(cosim.RunFailed, match=words) as failure:
        cosim.run({"grid": LV, "time": NOON, "controller": Odd}, tmp_path, report=False)
    assert "(failed)" in repr(failure.value.result) and "The run failed at" in repr(failure.value.result)
    with pytest.raises(cosim.InputError, match="no finished step"):
        failure.value.result.plot()


def test_a_logged_value_is_drawn_until_the_next_decision(tmp_path):
    keys = {"grid": LV, "time": NOON, "controller": {"kind": Logs, "period": "45min", "agents": 1}}
    run = cosim.run(keys, tmp_path, report=False)
    assert len(run.table("signal").query("name == 'round'")) == 3
    assert list(run.plot("round").axes[0].lines[0].get_ydata()[:-1]) == [1] * 8


def test_a_result_shows_its_main_figures_as_text_and_as_html(result):
    cost = f"{result.summary['cost_eur']['total']:,.2f}"
    assert cost in repr(result) and "<img src=x>" in repr(result)
    assert f">{cost}</td>" in result._repr_html_() and "<img" not in result._repr_html_()


def test_plot_draws_the_run_or_the_chosen_series(result):
    assert "Voltage, lowest to highest" in [ax.get_title("left") for ax in result.plot().axes]
    figure = result.plot("ext_grid.p_mw", "signal")
    assert [ax.get_title("left") for ax in figure.axes] == ["ext_grid.p_mw", ODD_NAME, "load.seen_kw", "round"]
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata()[:-1], wide(result, "ext_grid.p_mw")[:, 0])
    np.testing.assert_allclose(figure.axes[2].lines[0].get_ydata()[:-1], 1000 * wide(result, "load.p_mw").mean(1))
    assert pyplot.gcf() is figure
    for name, words in (("bus.vm", 'did you mean "bus.vm_pu"'), (["round"], "type list")):
        with pytest.raises(cosim.InputError, match=words):
            result.plot(name)
