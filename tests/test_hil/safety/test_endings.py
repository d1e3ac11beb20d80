"""Every driver with every ending of a run, judged by what the device itself holds afterwards."""

import os
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import pandapower as pp
import psutil
import pytest
from lab import Processes
from node_peers import NodePeer
from rig import OwnDevice, Rig, is_alive
from rig_device import LIVE_W, RATED_W, SAFE_W, TIMEOUT_S
from rig_opcua import Controller, Subscriber, serve

import cosim
from cosim.cli import main


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("rig"), pp.create_empty_network()
    source, house = pp.create_buses(net, 2, 0.4)
    pp.create_ext_grid(net, source)
    pp.create_line(net, source, house, 0.1, "NAYY 4x50 SE")
    pp.create_sgen(net, house, LIVE_W / 1e6, sn_mva=RATED_W / 1e6)
    pp.to_json(net, str(folder / "grid.json"))
    with Processes(folder) as processes:
        yield folder / "grid.json", processes.mosquitto()


@pytest.fixture(scope="module")
def node_opcua(tmp_path_factory):
    with Processes(folder := tmp_path_factory.mktemp("node-opcua")) as processes:
        yield serve(NodePeer(processes, "opcua.js", folder=str(folder)))


@pytest.fixture
def rig(tmp_path, shared):
    with Rig(tmp_path, *shared) as made:
        yield made


def hil(*arguments):
    return main(["hil", *map(str, arguments)])


def to_group(name):
    """As a terminal sends it."""
    return lambda rig: os.killpg(rig.run.pid, getattr(signal, name))


def to_process(name):
    return lambda rig: os.kill(rig.run.pid, getattr(signal, name))


def in_controller(code):
    return lambda rig: rig.in_controller(code)


def more_signals_during_the_shutdown(rig):
    """For less time than the shutdown takes, in which the servers give out the safe values for one timeout."""
    for name in 10 * ("SIGTSTP", "SIGCONT", "SIGINT", "SIGQUIT", "SIGTERM"):
        to_group(name)(rig)
        time.sleep(0.005)


def kill_after_signals_to_the_watchdog(rig):
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGTSTP):
        rig.watchdog.send_signal(number)
    rig.run.kill()


def lose_links(rig):
    for device in rig.devices.values():
        device.disconnect()
    time.sleep(2 * TIMEOUT_S)
    for device in rig.devices.values():
        device.connect()


def restart_devices(rig):
    """Each is back well within its timeout, with its memory lost."""
    for device in rig.devices.values():
        device.disconnect()
        device.forget()
        time.sleep(0.3)
        device.connect()


class Ending(NamedTuple):
    cause: Callable[[Rig], object]
    status: str | None
    """Of the run. None if it goes on, with its devices tripped."""
    exit_code: int | None = None
    duration: str = "10min"


TERMINAL_SIGNALS = ["SIGINT", "SIGQUIT", "SIGTSTP", "SIGHUP", "SIGTTIN", "SIGTTOU"]
OTHER_SIGNALS = [f"SIG{name}" for name in ("TERM", "USR1", "USR2", "ALRM", "VTALRM", "PROF", "XCPU", "IO", "RTMIN")]
ENDINGS = {
    "done": Ending(lambda rig: None, "ok", 0, duration="4s"),
    "error": Ending(in_controller("1 / 0"), "failed", 1),
    "hil stop": Ending(lambda rig: hil("stop", rig.out), "interrupted", 130),
    **{name: Ending(to_group(name), "interrupted", 130) for name in TERMINAL_SIGNALS},
    **{name: Ending(to_process(name), "interrupted", 130) for name in OTHER_SIGNALS if hasattr(signal, name)},
    "more signals": Ending(more_signals_during_the_shutdown, "interrupted", 130),
    "kill -9": Ending(kill_after_signals_to_the_watchdog, "unfinished", -signal.SIGKILL),
    "kill -9 of the group": Ending(to_group("SIGKILL"), "unfinished", -signal.SIGKILL),
    "crash": Ending(in_controller("import ctypes; ctypes.string_at(0)"), "unfinished", -signal.SIGSEGV),
    "SIGSTOP": Ending(to_group("SIGSTOP"), "unfinished", -signal.SIGKILL),
    "watchdog killed": Ending(lambda rig: rig.watchdog.kill(), "failed", 1),
    "watchdog suspended": Ending(lambda rig: rig.watchdog.suspend(), "failed", 1),
    "lost link": Ending(lose_links, None),
    "restart": Ending(restart_devices, None),
    "silent emergency stop": Ending(lambda rig: setattr(rig.estop, "silent", True), None),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_every_device_holds_its_safe_value_after_every_ending(rig, node_opcua, ending):
    rig.add("opcua-server", Subscriber(node_opcua))
    rig.add("opcua-client", Controller(node_opcua))
    rig.drive(duration=ending.duration)
    if ending.status != "ok":
        time.sleep(0.3)  # A server tells a lasting connection by its third request.
        assert rig.held == rig.all_at(LIVE_W), rig.terminal
    ending.cause(rig)

    if ending.status is None:
        rig.wait(lambda: rig.held == rig.all_at(SAFE_W), "the safe values")
        rig.estop.silent = False
        time.sleep(TIMEOUT_S)
        assert rig.run.is_alive()
    else:
        rig.wait_for_the_end()
        assert rig.run.exitcode == ending.exit_code, rig.terminal
        assert cosim.Result(rig.out).summary["status"] == ending.status
        by_watchdog = "The watchdog writes the safe values" in (rig.out / "watchdog.log").read_text()
        assert by_watchdog == (ending.status == "unfinished")
        assert "by hand" not in rig.terminal

    assert rig.held == rig.all_at(SAFE_W), rig.terminal
    # Once a device has left its live set-point, by a safe value or by a restart, it never has one again.
    assert {name: device.history.count(LIVE_W) for name, device in rig.devices.items()} == rig.all_at(1)


def test_a_signal_makes_the_devices_safe_while_a_step_is_held_up_in_compiled_code(rig):
    rig.drive(step="2s")
    # A thread that blocks the signal and waits in C stands for a solver. Python's handler cannot run until it returns.
    rig.in_controller(
        "import ctypes, signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])\n"
        "print('in the solver', flush=True); ctypes.CDLL(None).sleep(600)"
    )
    rig.wait(lambda: "in the solver" in rig.terminal, "the step")
    to_group("SIGTSTP")(rig)
    rig.wait(lambda: rig.held == rig.all_at(SAFE_W), "the safe values")
    rig.wait(lambda: "own: tripped: the run got the signal" in rig.terminal, "the event")


def test_the_signals_of_a_controller_and_of_its_own_processes_end_nothing(rig):
    rig.drive()
    rig.in_controller(
        "import os, signal; os.remove(path)\n"
        "signal.signal(signal.SIGALRM, lambda *_: None); signal.raise_signal(signal.SIGALRM)\n"
        "signal.raise_signal(signal.SIGURG); signal.raise_signal(signal.SIGWINCH)\n"
        "if not os.fork():\n  try: signal.raise_signal(signal.SIGTERM)\n  finally: os._exit(0)\n"
        "os.wait(); print('signalled', flush=True)"
    )
    rig.wait(lambda: "signalled" in rig.terminal, "the step")
    time.sleep(1.0)
    assert rig.held == rig.all_at(LIVE_W), rig.terminal


def test_orders_from_a_second_terminal_are_answered(rig, capsys):
    rig.drive()
    assert hil("estop", rig.out) == 0
    assert {**rig.held, "udp": SAFE_W, "mqtt": SAFE_W} == rig.all_at(SAFE_W)
    assert "with no confirmation: udp" in capsys.readouterr().out
    assert hil("reset", rig.out) == 0
    rig.wait(lambda: rig.held == rig.all_at(LIVE_W), "live set-points")

    rig.estop.silent = True
    rig.wait(lambda: rig.held == rig.all_at(SAFE_W), "the safe values")
    assert hil("reset", rig.out) == 1
    assert "refused" in capsys.readouterr().err

    rig.devices["own"].disconnect()
    assert hil("stop", rig.out) == 1
    assert "own could not be put on its safe values" in capsys.readouterr().err
    rig.wait_for_the_end()
    assert cosim.Result(rig.out).summary["status"] == "failed"
    assert hil("estop", rig.out) == 2


def test_after_a_power_cut_hil_safe_and_hil_release_need_only_the_scenario_and_arming(rig, capsys):
    rig.drive()
    assert OwnDevice.PASSWORD not in " ".join([*rig.watchdog.cmdline(), *rig.watchdog.environ().values()])
    assert hil("safe", rig.scenario, "--arm") == 1
    assert "is held by another run" in capsys.readouterr().err
    for number in (signal.SIGSTOP, signal.SIGKILL):
        os.kill(rig.run.pid, number)
        rig.watchdog.send_signal(number)
    rig.wait_for_the_end()
    assert hil("safe", rig.scenario) == hil("release", rig.scenario) == 2
    assert rig.held | {"mqtt": LIVE_W} == rig.all_at(LIVE_W), "only the broker has acted, by the last will"

    assert hil("safe", rig.out / "scenario.yaml", "--arm") == 0
    assert rig.held == rig.all_at(SAFE_W)
    assert hil("release", rig.scenario, "--arm") == 0
    released = {"modbus-client": RATED_W, "sunspec-100": None, "sunspec-700": None, "mqtt": None, "ocpp": None}
    rig.wait(lambda: rig.held == rig.all_at(SAFE_W) | released, "the release")
    assert (
        "has a `release` value: modbus-server, sunspec-served, udp, own, iec104-outstation, iec104-master"
        in capsys.readouterr().out
    )


def test_the_watchdog_keeps_other_runs_out_while_it_waits_for_a_device(rig, capsys):
    rig.drive()
    (late := rig.devices["modbus-client"]).disconnect()
    rig.run.kill()
    rig.run.join(10)
    assert hil("probe", rig.scenario) == 2
    assert "wait for its watchdog" in capsys.readouterr().err
    rig.wait(lambda: rig.held == rig.all_at(SAFE_W) | {"modbus-client": LIVE_W}, "the other devices' safe values")
    assert is_alive(rig.watchdog)
    late.connect()
    rig.wait_for_the_end()
    assert rig.held == rig.all_at(SAFE_W)
    assert "Now on their safe values: modbus-client" in rig.terminal


def test_a_run_that_is_not_armed_has_no_watchdog_and_its_death_writes_nothing(rig):
    rig.start()
    rig.in_controller("print('stepping', flush=True)")
    rig.wait(lambda: (rig.folder / "terminal.log").exists() and rig.terminal.count("stepping") > 5, "the steps")
    assert not psutil.Process(rig.run.pid).children()
    rig.run.kill()
    rig.run.join(10)
    for name, device in rig.devices.items():
        assert set(device.history) <= ({None, SAFE_W} if "listen" in device.entry else {None}), name
