"""The inventory file, and how a scenario's areas find their hosts."""

import json

import pytest
from support import LV, NOON, ROOT

from cosim import InputError, cli
from cosim.deploy.credentials import update_keys
from cosim.deploy.inventory import load_inventory
from cosim.deploy.lab import HostState, Lab
from cosim.deploy.lab_runs import lab_cluster, lab_scenario, using


def problems(path):
    with pytest.raises(InputError) as caught:
        load_inventory(path)
    return str(caught.value).replace(f"{path.parent}/", "").splitlines()


def test_the_example_is_an_inventory():
    inventory = load_inventory(ROOT / "deploy/lab.yaml")
    assert [host.name for host in inventory.having("agent")] == ["pi-1", "pi-2", "pi-3"]


def test_every_problem_is_reported_at_once_with_its_line(write):
    text = """hosts:
      - {name: hub, ssh: local, roles: [broker]}
      - {name: pi, ssh: pi@pi.lab, roles: [agnet]}
      - {name: HUB, ssh: other, roles: [broker]}
      - {name: x, shh: x, roles: agent}
    """
    assert problems(write(text, "lab.yaml")) == [
        """lab.yaml:3  hosts[1].roles[0]: 'agnet' is not known; did you mean "agent"?""",
        "lab.yaml:4  hosts[2].name: an earlier host is called HUB; give each its own name",
        "lab.yaml:4  hosts[2].roles: hub is the broker already; a lab has one",
        "lab.yaml:5  hosts[3].ssh: is required; add it",
        'lab.yaml:5  hosts[3].shh: unknown key; did you mean "ssh"?',
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("ssh", value) for value in ("-oProxyCommand=x", "a@-b", "a b", "a;b", "$(a)", "a\nb", "%h", "a:70000")],
        *[("name", value) for value in ("a b", "../a", "a\n", "run", "own-1", "-a", "a%n")],
        *[("dir", value) for value in ("a\nExecStart=b", "a\\", "a:b", "/", "~", "~root/a", "~/../a", "a\0")],
        *[("user", value) for value in ("root", "a b", "-a", "a\n")],
        *[("python", value) for value in ("-c", "python3 -x", "/a\nb", "~/python")],
        *[("address", value) for value in ("a:1", "a b", "a\nlistener 1", "fe80::1%eth0")],
        *[("packages", value) for value in ("--index-url=x", "./absent", "a @ https://b/c.whl", "absent.whl", "a\0")],
        ("roles", []),
    ],
)
def test_a_value_that_could_become_syntax_is_refused(write, key, value):
    host = {"name": "a", "ssh": "a", "roles": ["agent"], key: value}
    (problem,) = problems(write(json.dumps({"hosts": [host]})))
    assert f"hosts[0].{key}" in problem


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "an inventory lists `hosts`"),
        ("grid: x", "an inventory lists `hosts`"),
        ("version: 1", "hosts: is required"),
        ("hosts: {a: b}", "expected a list"),
        ("hosts: [a]", "expected keys with values"),
        ("hosts: [{name: a, ssh: a, roles: worker}]", "workers need a scheduler"),
        ("hosts: [{name: a, ssh: a, roles: agent}]\nports: {run: 8883}", "two are the same"),
        ("hosts: [{name: a, ssh: a, roles: agent}]\nversion: 2", "reads version 1"),
        ("hosts: [{name: a, ssh: a, roles: agent}]\ncontrollers: [x.py:X]", "there is no file"),
        ("hosts: [{name: a, ssh: a, dir: d, roles: agent}, {name: b, ssh: a, dir: d/, roles: agent}]", "a has this"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(write, capsys, text, said):
    assert cli.main(["deploy", "up", str(path := write(text))]) == 2
    assert said in capsys.readouterr().err and list(path.parent.iterdir()) == [path]


@pytest.fixture
def lab(write):
    """As `up` leaves it, with this machine as the hub and on another network for each agent."""
    hosts = [{"name": name, "ssh": name, "roles": ["agent"]} for name in "abc"]
    hub = {"name": "hub", "ssh": "local", "roles": ["broker", "scheduler", "worker"]}
    made = Lab(write(json.dumps({"hosts": [hub, *hosts]}), "lab.yaml"))
    for k, host in enumerate(made.inventory.hosts):
        ends = (f"10.0.{k}.2", f"10.0.{k}.1") if k else ("127.0.0.1", "127.0.0.1")
        made.state.hosts[host.name] = HostState(host.model_dump(), *ends, list(host.roles))
    with made.changing():
        update_keys(made, made.keys, ())
    return made


def placed(lab, write, overrides=None, **controller):
    path, notes = write(json.dumps({"grid": LV, "time": NOON, "controller": {"kind": "objectnet"} | controller})), []
    return lab_scenario(path, lab, overrides, notes.append).given, notes


@pytest.mark.parametrize(
    ("controller", "placement", "notes"),
    [
        ({}, ["a", "b", "c"], 0),
        ({"agents": 2}, ["a", "b"], 0),
        ({"agents": 4}, ["a", "b", "c", "own"], 1),
        ({"kind": "balance"}, ["a"], 0),
        ({"areas": [{}, {"node": "a"}, {"node": "own"}]}, ["b", "a", "own"], 0),
        ({"areas": [{"node": "any"}, {}, {}, {}]}, ["any", "a", "b", "own"], 1),
    ],
)
def test_areas_take_the_hosts_in_order_and_keep_those_that_they_name(lab, write, controller, placement, notes):
    scenario, said = placed(lab, write, **controller)
    assert (scenario.controller.placement, len(said)) == (placement, notes)
    assert (scenario.controller.transport, scenario.controller.listen) == ("zmq", "0.0.0.0:5555")


def test_the_transport_is_the_scenarios_unless_one_is_given(lab, write):
    assert placed(lab, write, transport="MQTT")[0].controller.broker.address == "mqtts://127.0.0.1:8883"
    assert placed(lab, write, {"controller.transport": "zmq"}, transport="mqtt")[0].controller.transport == "zmq"
    with pytest.raises(InputError, match="inproc uses no other machine"):
        placed(lab, write, {"controller.transport": "inproc"})


@pytest.mark.parametrize(("nodes", "said"), [("ad", "has no agent d"), ("aa", "a is given 2 areas")])
def test_an_area_that_no_host_could_serve_is_refused_before_the_run(lab, write, nodes, said):
    with pytest.raises(InputError, match=said):
        placed(lab, write, transport="mqtt", areas=[{"node": name} for name in nodes])


def test_a_second_run_over_zeromq_is_told_of_the_first(lab, write, monkeypatch):
    monkeypatch.setattr("cosim.deploy.lab_runs.PORT_WAIT_S", 0)
    scenario = placed(lab, write)[0]
    with using(lab, scenario), pytest.raises(InputError, match="another run"), using(lab, scenario):
        pass


def test_each_host_reaches_a_local_hub_on_its_own_network(lab):
    assert [lab.address("broker", host) for host in lab.inventory.hosts[:3]] == ["127.0.0.1", "10.0.1.1", "10.0.2.1"]
    assert lab_cluster(lab)["scheduler"] == "tls://127.0.0.1:8786"


@pytest.mark.parametrize(
    ("replaced", "dropped", "changed"),
    [
        ((), (), set()),
        (("a",), (), {"a.key", "run.key", "passwords"}),
        ((), ("b",), {"b.key", "run.key", "passwords"}),
        (("hub",), (), {"cluster.pem", "authority.pem", "ca.pem", "certificate.pem", "private.pem"}),
    ],
)
def test_only_the_keys_that_a_replaced_or_dropped_host_held_change(lab, replaced, dropped, changed):
    def contents():
        return {path.name: path.read_text() for path in lab.keys.rglob("*") if path.is_file()}

    before, hosts = contents(), [host for host in lab.inventory.hosts if host.name not in dropped]
    lab.inventory = lab.inventory.model_copy(update={"hosts": hosts})
    assert update_keys(lab, lab.keys, replaced) == bool(changed)
    # Every key names the authority, and the broker's certificate names the address that each host uses.
    also = {name for name in before if name.endswith(".key")} if "hub" in replaced else set()
    also |= {"certificate.pem", "private.pem"} if dropped else set()
    assert {name for name, text in before.items() if contents().get(name) != text} == changed | also
