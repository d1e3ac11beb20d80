"""The generator controllers: the shipped models in small, and their training."""

import json
import socket
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from lab import until
from ports import free_port
from scipy import signal
from support import resolved, scenario, wide

import cosim
from agents.generators.dhp import Dhp
from agents.generators.model import SHIPPED, shipped_model
from agents.generators.pss import stabilise
from agents.interface.controller import SIGNALS
from agents.interface.model_file import open_weights
from cosim.cli import main
from cosim.models.dynamic.case import read_case
from cosim.models.dynamic.linear import linearise
from cosim.models.dynamic.system import LoadingPoint
from cosim.simulation.build import resolve_scenario
from cosim.simulation.notes import notes
from cosim.training.generators.cmaes_tuning import (
    WELL_DAMPED_PERCENT,
    ctrnn_control,
    decays_per_s,
    least_damping_percent,
    pss_control,
)
from cosim.training.generators.dhp_training import actor_of, control_of
from cosim.training.generators.ensemble import Ensemble, FaultEpisode

KUNDUR = "andes:kundur"
FAULT = {"kind": "short_circuit", "index": 8, "at": "300ms", "duration": "130ms"}
PEERS = [[a, b] for a in range(4) for b in range(a)]
AS_AGENTS = {
    "pss": (["pss"], "pss", {}),
    "ctrnn": (["ctrnn"], "ctrnn", {}),
    "dhp": (["dhp"], "dhp", {}),
    "exciter": (["dhp-exciter"], {"kind": "dhp", "params": {"governor": False}}, {}),
    "late": (["dhp", 5, 4], "dhp", {"delay": "100ms"}),
    "lost": (["dhp", 0, 0, False], "dhp", {"links": [{"between": pair, "loss": 1} for pair in PEERS]}),
}
"""Each case as training has it, and a scenario's controller and network for the same."""
CASES = {name: case for name, (case, _, _) in AS_AGENTS.items()}


def faulted(controller, duration="3s", **keys):
    keys = {"dynamics": {"loading": 1.0}, "disturbances": [FAULT]} | keys
    return scenario(KUNDUR, time={"duration": duration}, controller=controller, **keys)


def shipped(name):
    return open_weights(shipped_model(name), name.removesuffix("-exciter")).weights


def shipped_control(ensemble, name, *links):
    if name.startswith("dhp"):
        team = actor_of(shipped(name), 0.02, governor=name == "dhp")
        return control_of(team, ensemble, *links, schedule=shipped(name)["schedule"])
    if name == "avr":
        return lambda measured: np.zeros((ensemble.count, 4, 2))
    return {"pss": pss_control, "ctrnn": ctrnn_control}[name](shipped(name), ensemble)


def side_by_side(made, episodes, cases):
    """The episodes' ensemble, and its record in each case. They run at once, which takes little longer than one."""
    opened = resolve_scenario(made)
    one = Ensemble(opened, episodes)
    controls = {name: shipped_control(one, *case) for name, case in cases.items()}

    def by_case(values):
        parts = {key: each.reshape(len(cases), len(episodes), *each.shape[1:]) for key, each in values.items()}
        return {name: {key: each[number] for key, each in parts.items()} for number, name in enumerate(cases)}

    def control(measured):
        return np.concatenate([controls[name](own) for name, own in by_case(measured).items()])

    return one, by_case(Ensemble(opened, episodes * len(cases)).run(control))


@pytest.fixture(scope="module")
def linear():
    made = resolved(KUNDUR)
    return linearise(made.model.plant(made.scenario.dynamics), 0.02)


def test_the_stabiliser_is_its_transfer_function():
    (washout, t1, t2, t3, t4), slip = (5.0, 0.3, 0.05, 0.2, 0.1), np.random.default_rng(0).normal(size=50)
    top, bottom = (
        np.convolve(first, np.convolve([a, 1], [b, 1]))
        for first, a, b in [([20 * washout, 0], t1, t3), ([washout, 1], t2, t4)]
    )
    memory, outputs = np.zeros(3), []
    for value in slip:
        memory, output = stabilise(memory, value, 20.0, np.array([washout, t1, t2, t3, t4]), 0.02)
        outputs.append(output)
    np.testing.assert_allclose(outputs, signal.lfilter(*signal.bilinear(top, bottom, 50), slip))


def test_the_shipped_stabiliser_damps_every_mode_well_and_too_much_gain_would_not(linear):
    plants, weights = [linear], shipped("pss")
    assert least_damping_percent(plants, weights) > WELL_DAMPED_PERCENT
    assert least_damping_percent(plants, {**weights, "gain": 5 * weights["gain"]}) < WELL_DAMPED_PERCENT


def test_dhp_beats_the_stabiliser_on_a_fault_that_it_never_had_also_with_delay_and_loss():
    # The voltage error varies widely from fault to fault, so it is summed over one in each area.
    made = faulted("avr", "5s", disturbances=[FAULT | {"index": [6, 8]}])
    ensemble, records = side_by_side(made, [FaultEpisode(seed, LoadingPoint()) for seed in (0, 3)], CASES)
    assert records["pss"]["bus.short_circuit_share"].sum(axis=1).argmax(axis=1).tolist() == [7, 5]
    scores = {name: ensemble.scores(record) for name, record in records.items()}
    swing = {name: each[0][0] / scores["pss"][0][0] for name, each in scores.items()}
    assert swing["dhp"] < 0.7
    assert swing["exciter"] < 0.92
    assert scores["dhp"][1].sum() < 1.05 * scores["pss"][1].sum()
    assert all(swing["dhp"] < swing[network] < 1 for network in ("late", "lost"))


@pytest.fixture(scope="module")
def long_after_a_fault():
    episodes = [FaultEpisode(0, LoadingPoint(1.0, inertia)) for inertia in (0.7, 1.0, 1.3)]
    return side_by_side(faulted("avr", "14s"), episodes, {name: [name] for name in (*SHIPPED, "avr")})[1]


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_controller_comes_to_rest_at_any_inertia(long_after_a_fault, name):
    record = long_after_a_fault[name]
    assert np.isfinite(record["gen.speed_pu"]).all()
    assert max(np.abs(record[key][:, -100:]).max() for key in SIGNALS) < 0.02


@pytest.mark.parametrize("x_pu", [1e-4, 1.0], ids=["bolted", "weak"])
def test_dhp_is_no_worse_than_avr_far_from_the_loadings_of_its_training(x_pu):
    episodes = [FaultEpisode(0, LoadingPoint(loading)) for loading in (0.6, 1.12, 1.2, 1.3, 1.4, 1.5)]
    made = faulted("avr", "16s", disturbances=[FAULT | {"duration": "60ms", "x_pu": x_pu}])
    ensemble, records = side_by_side(made, episodes, {name: [name] for name in ("avr", "dhp", "dhp-exciter")})
    avr = ensemble.scores(records.pop("avr"))[0]
    assert np.isfinite(avr).all()
    for record in records.values():
        assert (ensemble.scores(record)[0] / avr < [0.6, 0.8, 0.9, 1.001, 1.001, 1.001]).all()
        assert (ensemble.scores({key: values[:, -200:] for key, values in record.items()})[0] < 0.02 * avr).all()


def test_an_agent_scales_its_signals_by_the_loading_and_lowers_them_after_a_lasting_rise_of_it():
    made = resolved(KUNDUR, controller="dhp", dynamics={"loading": 1.15})
    assert "scales its signals by 0.5;" in " ".join(notes(made))
    assert not list(notes(resolved(KUNDUR, controller="dhp")))
    area = made.areas()[0]
    agent, machine = Dhp(area), area.machines.take(area.rows["gen"])

    def gain(more_mw):
        """The signal after a minute at this power and a step of speed, as a share of what the network gave."""
        values = {"gen.p_mw": machine.p_mw + more_mw, "gen.q_mvar": machine.q_mvar, "gen.vm_pu": machine.vm_pu}
        state = agent.initial_state()
        for speed_pu in [1.0] * 3000 + [1.001]:
            seen = SimpleNamespace(values=values | {"gen.speed_pu": np.array([speed_pu])}, ages_s={"gen.speed_pu": 0})
            decision = agent.step(state, seen, [])
            state = decision.state
        return decision.setpoints[SIGNALS[0]][0] / (0.1 * state["last"][0, 0])

    assert [gain(more_mw) for more_mw in (-200, 0, 200)] == pytest.approx([0.5, 0.5, 0], abs=1e-4)


def test_ctrnn_beats_avr_at_any_inertia(long_after_a_fault):
    ours, theirs = (long_after_a_fault[name]["gen.speed_pu"][:, :130].var(axis=2) for name in ("ctrnn", "avr"))
    assert (ours.sum(axis=1) < 0.6 * theirs.sum(axis=1)).all()


def test_every_mode_decays_with_the_shipped_ctrnn_and_not_with_its_signals_reversed(linear):
    weights = shipped("ctrnn")
    assert decays_per_s([linear], weights).min() > 0.1
    assert decays_per_s([linear], weights, gains=[-4]).min() < 0


@pytest.fixture(scope="module")
def as_trained():
    return side_by_side(faulted("avr", "700ms"), [FaultEpisode(0, LoadingPoint())], CASES)[1]


@pytest.mark.parametrize("name", AS_AGENTS)
def test_the_agents_do_what_was_trained(simulate, as_trained, name):
    _, controller, network = AS_AGENTS[name]
    result = simulate(faulted(controller, "700ms", network=network))
    for key in SIGNALS:
        assert (np.abs(as_trained[name][key]).max() > 0.02) == (key == SIGNALS[0] or name not in ("pss", "exciter"))
        np.testing.assert_allclose(wide(result, key), as_trained[name][key][0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("kind", "params"), [("pss", {}), ("ctrnn", {}), ("dhp", {"learn": 5})])
def test_each_is_pure_and_bears_missing_measurements(write, kind, params):
    text = json.dumps({"grid": KUNDUR, "time": {"duration": "700ms"}, "disturbances": [FAULT]})
    cosim.check_controller(kind, str(write(text)), params)


def test_online_learning_descends_the_swing_and_keeps_its_limit():
    """On the plant that the model says it has: the machine's lead over its peers is a wave, plus the response."""
    area = resolved(KUNDUR, controller="dhp").areas()[0]
    response = shipped("dhp")["response"]

    def last_swing(limit):
        adaptation = Dhp(area, learn=10, limit=limit)._adaptation
        state, past, leads = adaptation.start(1), np.zeros_like(response), []
        for step in range(1000):
            leads.append(0.2 * np.sin(2 * np.pi * 0.65 * 0.02 * step) + (response * past).sum())
            own = np.array([[leads[-1], 0, 0, 0]])
            state, logits = adaptation.step(state, own, 0 * own, np.zeros((1, 2)), np.ones((1, 1), bool))
            past = np.vstack([logits, past[:-1]])
        assert np.abs(state["correction"]).max() <= limit
        return np.var(leads[-200:])

    assert last_swing(5.0) < 0.9 * last_swing(0.0)


def test_one_digest_on_every_transport_and_on_a_node_without_andes_torch_or_pandas(simulate, processes):
    blocked = "andes", "torch", "pandas", "pandapower", "mosaik"
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from cosim.cli import main; main()"
    address = f"127.0.0.1:{free_port()}"
    node = processes.start(sys.executable, "-c", code, "node", "--connect", address, "--name", "pi")
    until(lambda: "waiting for a run" in node.log.read_text())

    def digest(kind, **keys):
        return simulate(faulted({"kind": kind, **keys}, "500ms")).summary["digest"]

    there = {"transport": "zmq", "areas": [{"node": "pi"}], "listen": address}
    for kind in ("pss", "ctrnn", "dhp"):
        assert digest(kind, **there) == digest(kind, agents=1)
    assert digest("dhp", transport="mqtt", agents=2) == digest("dhp", agents=2)


def test_a_device_reads_the_speed_and_commands_the_exciter_and_the_run_replays(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        device.settimeout(10)
        ours = "127.0.0.1", free_port()
        speed = {"send": "gen.3.speed_pu", "min": 0.9, "max": 1.1, "safe": 1}
        points = [speed, {"command": "gen.3.exciter_pu"}, {"command": "gen.3.governor_pu"}]
        addresses = {"listen": "{}:{}".format(*ours), "connect": "{}:{}".format(*device.getsockname())}
        rig = {"name": "rig", "protocol": "udp", "timeout": "30s", "points": points, **addresses}
        heard = []

        def answer(done, total):
            if done > 2 and done % 5 == 0:
                device.sendto(struct.pack("<dd", 0.04, -0.02), ours)

        result = cosim.run_hardware(
            faulted("pss", "800ms", hardware=[rig]), tmp_path / "a", arm=True, report=False, progress=answer
        )
        while not heard or heard[-1] < 1.001:
            heard.append(struct.unpack("<d", device.recv(8))[0])
    assert heard[-1] in wide(result, "gen.speed_pu")[:, 2]
    assert (wide(result, "gen.exciter_pu")[-1, 2], wide(result, "gen.governor_pu")[-1, 2]) == (0.04, -0.02)
    assert cosim.replay(result.folder, tmp_path / "b", report=False).summary["digest"] == result.summary["digest"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace('"gain": [', '"gain": [1, '), "does not match its checksum"),
        (lambda text: text[:-40], "damaged, or not a .json model"),
        (lambda text: shipped_model("ctrnn").decode(), "a model for 'ctrnn', not for pss"),
    ],
)
def test_a_faulty_model_is_named(write, spoil, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(
            KUNDUR, controller={"kind": "pss", "model": str(write(spoil(shipped_model("pss").decode()), "m.json"))}
        )


def test_the_shipped_models_were_made_on_the_same_faults():
    recipes = [json.loads(shipped_model(name))["recipe"] for name in SHIPPED]
    assert all(each[key] == recipes[0][key] for each in recipes for key in ("disturbances", "loadings", "seed"))
    assert 1.0 not in recipes[0]["loadings"]


def test_every_method_makes_a_model_that_runs(write, tmp_path, simulate, capsys):
    fault = FAULT | {"at": "40ms", "duration": "100ms"}
    tables = read_case(KUNDUR).tables
    case = str(write(json.dumps(tables | {"EXDC2": tables["EXDC2"][1:]}), "one-without-exciter.json"))
    source = str(write(json.dumps({"grid": case, "time": {"duration": "2.1s"}, "disturbances": [fault]})))

    def train(name, *words):
        return main(["train", source, "--out", str(tmp_path / f"{name}.json"), *map(str, words)])

    assert train("plant", "--method", "identify", "--episodes", 10, "--updates", 3) == 0
    assert train("dhp", "--plant", tmp_path / "plant.json", "--episodes", 2, "--updates", 1, "--exciter-only") == 0
    assert train("ctrnn", "--method", "ctrnn", "--episodes", 1, "--updates", 1, "--set", "time.duration=400ms") == 0
    for kind in ("dhp", "ctrnn"):
        result = simulate(faulted({"kind": kind, "model": str(tmp_path / f"{kind}.json")}, "400ms"))
        assert wide(result, "gen.exciter_pu").any()
        assert wide(result, "gen.governor_pu").any() == (kind == "ctrnn")
    loadings_pu, gains = open_weights((tmp_path / "dhp.json").read_bytes(), "dhp").weights["schedule"].T
    assert np.interp([0.1, 0.785, 1.5], loadings_pu, gains) == pytest.approx([0, 1, 0], abs=0.02)
    for name, words, said in (
        ("dhp", ["--method", "pss"], "never overwritten"),
        ("new", [], "`--method dhp` needs it"),
        ("new", ["--plant", tmp_path / "dhp.json"], "not for plant"),
        ("new", ["--plant", tmp_path / "plant.json", "--set", f"grid={KUNDUR}"], "exciter_pu of gen 1 never moved"),
        ("new", ["--method", "hdp"], "is for steady-state grids"),
        ("new", ["--method", "pss", "--one-step"], "is for identify"),
    ):
        assert (train(name, *words), said in capsys.readouterr().err) == (2, True), said


def test_the_same_command_learns_from_a_run_folder_of_either_grid_model(simulate, tmp_path):
    noise = [{"kind": "load_noise", "sigma": 0.03, "tau": "1s"}]
    runs = [
        simulate("pandapower:case33bw", time={"step": "1s", "duration": "300s"}, disturbances=noise),
        simulate(KUNDUR, time={"step": "50ms", "duration": "11s"}, disturbances=noise),
    ]
    for number, run in enumerate(runs):
        out = tmp_path / f"{number}.json"
        assert main(["train", str(run.folder), "--method", "identify", "--updates", "8", "--out", str(out)]) == 0
        found = open_weights(out.read_bytes(), "plant").recipe["found"]
        assert found["error_ahead"] < found["error_of_no_change"]
