"""The console in Chromium, on runs that the command line starts."""

import json
import signal

import numpy as np
import psutil
from browser import WALL, settled, visit
from lab import until
from playwright.sync_api import expect
from ports import free_port
from serving import Served
from support import GRIDLOOP, assert_matches_runpp, wide

import cosim
from cosim.cli import main

expect.set_options(timeout=60_000)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(page, name):
    page.get_by_role("searchbox").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#element h2")).to_have_text(name)


def lamp(page, name):
    return page.locator("#lamps").get_by_role("group", name=name, exact=True)


def step(page, number):
    expect(page.locator("#in-force")).to_contain_text("for the next step")
    press(page, "Step")
    expect(lamp(page, "Run")).to_contain_text(f"step {number} of")


def test_an_operator_trips_a_line_sees_the_feeder_go_dark_and_a_replay_repeats_it(
    browser, processes, write, village, markup, tmp_path, capsys
):
    keys = {
        "name": markup,
        "grid": str(village),
        "time": {"duration": "2h", "step": "15min"},
        "devices": [{"target": "trafo", "controllable": True}],
        "controller": "none",
    }
    served = Served(processes, "run", write(json.dumps(keys)), "--out", tmp_path / "run", "--view", "--paused")
    with visit(browser, served.link) as page:
        actions, counts, in_force = (page.locator(f"#{name}") for name in ("actions", "counts", "in-force"))
        expect(lamp(page, "Run")).to_contain_text("Paused")
        expect(page.locator("#estop")).to_be_hidden()
        press(page, "Step")
        expect(counts).to_be_empty()
        settled(page)
        x, y = page.evaluate("explorer.diagram.pixelOf(explorer.grid.find('line', 1))")
        page.locator("#diagram").click(position={"x": x, "y": y})
        press(actions, "Trip")
        step(page, 2)
        expect(counts).to_have_text("✕ 2 buses without supply")
        expect(in_force).to_contain_text(f"{markup}tripped")
        expect(page.locator("#items .item")).to_contain_text(["Load cut off"] * 2)

        page.locator("#slider").fill("0")
        expect(counts).to_be_empty()
        press(page, "Back to live")
        expect(counts).to_have_text("✕ 2 buses without supply")

        press(in_force, "Restore")
        choose(page, "Substation")
        actions.get_by_label("Tap position").fill("-1")
        press(actions, "Move tap")
        choose(page, "Roof")
        actions.get_by_label("Active power, kW").fill("7.5")
        press(actions, "Override active power")
        press(page, "Disturb…")
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Acts on").select_option("load")
        dialog.get_by_label("Index").fill("9")
        dialog.get_by_label("scale").fill("3")
        press(dialog, "Inject")
        expect(dialog).to_contain_text("no load 9")
        dialog.get_by_label("Index").fill("2")
        press(dialog, "Inject")
        expect(dialog).to_have_count(0)
        step(page, 3)
        expect(counts).to_be_empty()
        expect(in_force).to_contain_text("active power held at 7.5 kW")

        choose(page, "North")
        press(actions, "Open switch 0")
        step(page, 4)
        expect(counts).to_have_text("✕ 1 bus without supply")
        assert page.evaluate("[window.injected, document.querySelectorAll('img').length]") == [None, 0]
        press(page, "Resume")
        expect(page.locator("#notices")).to_contain_text("The run has ended after 8 steps")
    assert served.process.wait(120) == 0

    result = cosim.Result(tmp_path / "run")
    dark = [np.flatnonzero(row).tolist() for row in np.isnan(wide(result, "bus.vm_pu"))]
    assert dark == [[], [3, 4], [], *[[2]] * 5]
    acted = [wide(result, key)[2, -1] for key in ("trafo.tap_pos", "sgen.p_mw", "load.p_mw")]
    np.testing.assert_allclose(acted, [-1, 0.0075, 0.03])
    assert_matches_runpp(result, 1)
    assert main(["hil", "replay", str(result.folder), "--out", str(tmp_path / "again")]) == 0
    assert f"8 steps, with the same digest: {result.summary['digest']}" in capsys.readouterr().out


def test_an_armed_run_shows_its_devices_takes_the_emergency_stop_and_shows_a_lost_connection(
    browser, processes, write, village, tmp_path
):
    sent = {"send": "bus.4.vm_pu", "register": 0, "type": "float32", "safe": 0}
    silent = {"measure": "load.0.p_mw", "register": 0, "type": "float32"}
    keys = {
        "grid": str(village),
        "time": {"start": "now", "duration": "forever", "step": "1s"},
        "hardware": [
            {"name": "plc", "protocol": "modbus", "listen": f"127.0.0.1:{free_port()}", "points": [sent]},
            {"name": "meter", "protocol": "modbus", "listen": f"127.0.0.1:{free_port()}", "points": [silent]},
        ],
    }
    served = Served(processes, "hil", "run", write(json.dumps(keys)), "--out", tmp_path / "run", "--view", "--arm")
    with visit(browser, served.link) as page:
        expect(lamp(page, "Arming")).to_contain_text("ARMED")
        expect(lamp(page, "Points")).to_contain_text("1 stale point")
        expect(lamp(page, "Deadlines")).to_contain_text("1,000 ms step")
        expect(page.get_by_role("button", name="Pause")).to_be_disabled()
        for line, answer in (("North", "Cancel"), ("Farm lane", "Confirm")):
            choose(page, line)
            press(page, "Trip")
            press(page.get_by_role("dialog", name=f"Trip {line}?"), answer)
        until(lambda: served.status["tripped"] == ["line.2"])
        press(page, "End run…")
        press(page, "Emergency stop")
        expect(lamp(page, "Devices")).to_contain_text("tripped")
        expect(page.locator("#notices")).to_contain_text("gridloop hil reset")

    with visit(browser, served.wall_link, WALL) as wall:
        expect(wall.locator("#counts")).to_have_text("✕ 1 bus without supply")
        expect(wall.locator("#in-force")).to_contain_text("Farm lanetripped")
        expect(lamp(wall, "Devices")).to_contain_text("tripped")
        assert wall.locator("#estop, #run-buttons, #actions *").count() == 0

        (server,) = (
            each for each in psutil.Process(served.process.pid).children() if "cosim.console" in each.cmdline()
        )
        before = served.status["steps"]
        server.suspend()
        try:
            expect(wall.locator("#cover")).to_contain_text("Connection lost")
            expect(lamp(wall, "Arming")).to_have_text("? Armingwas: ARMED")
            assert cosim.Result(tmp_path / "run").summary["steps"] >= before + 2
        finally:
            server.resume()
        expect(wall.locator("#cover")).to_be_hidden()
        served.process.send_signal(signal.SIGINT)
        expect(wall.locator("#notices")).to_contain_text("The run has ended")
    assert served.process.wait(120) == 0
    events = cosim.Result(tmp_path / "run").table("events")
    assert events[events.source == "operator"].kind.tolist() == ["trip", "estop"]


def test_view_follows_a_run_that_is_still_going_and_says_when_it_is_killed(
    browser, processes, write, village, tmp_path
):
    scenario = write(f"grid: {village}\ntime: {{start: now, duration: forever, step: 200ms}}\n")
    run = processes.start(*GRIDLOOP, "hil", "run", scenario, "--out", tmp_path / "run")
    until(lambda: (tmp_path / "run/unfinished/header.json").exists(), 120)
    served = Served(processes, "view", tmp_path / "run")
    with visit(browser, served.link) as page:
        expect(lamp(page, "Run")).to_contain_text("Running")
        page.wait_for_function(f"() => explorer.state.snapshot.first > {served.get('progress')['steps'] + 2}")
        assert page.locator("#estop, #run-buttons").count() == 0
        run.kill()
        expect(page.locator("#notices")).to_contain_text("The run was killed")
    result = cosim.Result(tmp_path / "run")
    steps = result.summary["steps"]
    (series,) = served.get("series", {"run": 0, "wanted": [["bus.vm_pu", 4]], "first": steps - 3, "end": steps})
    assert series["high"] == wide(result, "bus.vm_pu")[-3:, 4].tolist()
    served.process.send_signal(signal.SIGINT)
    assert served.process.wait(60) == 0
