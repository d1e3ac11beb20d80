"""The `gridloop` command line. Each command's work is in `cosim.cli`, and is imported only when it runs."""

import argparse
import errno
import io
import math
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cosim.core.errors import InputError, full_disk_advice
from cosim.core.imports import import_without_gc
from cosim.deploy import arguments as deploy
from cosim.experience import arguments as experience

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        load = import_without_gc if arguments is None else import_module
        return load(f"cosim.cli.{options.command}").main(options)
    except InputError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        if not (advice := full_disk_advice(error)) and error.errno not in (errno.EROFS, errno.EACCES):
            raise
        place = Path(error.filename or getattr(options, "out", None) or getattr(options, "folder", "."))
        print(f"{place}: {advice or error.strerror}", file=sys.stderr)
        return FAILED


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "gridloop",
        description="A testbed for grid control. Try: gridloop run rural-feeder",
        epilog="Exit codes: 0 done, 1 the run failed or missed an expectation, 2 bad input, 130 interrupted.",
    )
    root.add_argument("--version", action="version", version=f"gridloop {version('gridloop')}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, among: Any = commands) -> argparse.ArgumentParser:
        return among.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    def settable(to: argparse.ArgumentParser) -> None:
        to.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a dotted key and a YAML value")

    run = command("run", "simulate a scenario")
    check = command("check", "list every problem of a scenario or a study, without running")
    hil = command("hil", "run with real devices, in real time").add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )
    hil_run = command("run", "simulate a scenario in real time, with its hardware", hil)
    probe = command("probe", "read every point once, and write nothing", hil)
    replay = command("replay", "repeat a run from its folder, without the hardware", hil)
    reset = command("reset", "let the tripped devices of a run under way follow it again", hil)
    stop = command("stop", "end a run under way, with its devices on their safe values", hil)
    estop = command("estop", "trip all devices of a run under way, until a reset", hil)
    safe = command("safe", "put a scenario's devices on their safe values, without a run", hil)
    release = command("release", "hand a scenario's devices back to their own control", hil)
    for each in (run, check, hil_run, probe, safe, release):
        each.add_argument("scenario", metavar="SCENARIO", help="a file, or the name of an example")
        each.add_argument("--seed", type=int, metavar="N")
        each.add_argument("--controller", metavar="KIND", help="a built-in kind, file.py:Class or module:Class")
        each.add_argument("--transport", metavar="inproc|zmq|mqtt")
        settable(each)
    for each in (run, hil_run, replay):
        each.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: runs/NAME-TIME)")
    for each in (run, check, hil_run):
        each.add_argument("--inventory", metavar="FILE", help="use the agents of this deployed lab")
    for each in (replay, reset, stop, estop):
        each.add_argument("folder", type=Path, metavar="DIR")
    for each in (reset, stop, estop):
        each.set_defaults(command="hil_order")
    for each in (hil_run, safe, release):
        each.add_argument("--arm", action="store_true", help="write to the devices; this can move real power")
    probe.add_argument(
        "--wait", type=_at_least(float, 0), default=5, metavar="S", help="for devices that send by themselves"
    )
    run.add_argument("--against", default="", metavar="KIND,...", help="also run these controllers, and compare")

    batch = command("batch", "run a study of many scenarios and seeds, or what is left of it")
    batch.add_argument("study", metavar="STUDY", help="a file, or the name of an example")
    batch.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or this study's")
    where = batch.add_mutually_exclusive_group()
    where.add_argument("--workers", type=_at_least(int, 1), metavar="N", help="on this machine (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as tls://HOST:PORT")
    where.add_argument("--inventory", metavar="FILE", help="the workers of this deployed lab")
    batch.add_argument("--tls", metavar="FILE", help="the cluster's certificate and key, from `gridloop keys`")
    batch.add_argument("--retry", action="store_true", help="do the failed runs again")
    batch.add_argument("--junit", type=Path, metavar="FILE", help="write the expectations as JUnit XML")
    settable(batch)

    deploy.add_arguments(command("deploy", "set up a lab of machines from an inventory"))
    experience.add_arguments(command("experience", "fill, list or add to a repository of models and controllers"))

    command("examples", "list the examples, or print one").add_argument("name", nargs="?", metavar="NAME")
    schema = command("schema", "print the JSON Schema of the scenario file, for editors")
    schema.add_argument("--markdown", action="store_true", help="print the reference page instead")
    command("report", "write a run's or a study's page again").add_argument("folder", type=Path, metavar="DIR")
    diagnose = command("diagnose", "look for faults in a run that has ended, or in a lab recording")
    diagnose.add_argument("folder", type=Path, metavar="DIR")
    diagnose.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: DIR/diagnosed)")
    settable(diagnose)
    compare = command("compare", "show runs side by side, with their largest differences")
    compare.add_argument("first", type=Path, metavar="DIR")
    compare.add_argument("others", type=Path, nargs="+", metavar="DIR")

    train = command("train", "train ObjectNet agents, a generator controller, a model of the plant, or the diagnoser")
    train.add_argument("scenarios", nargs="+", metavar="SCENARIO", help="or a run folder, to clone or identify")
    methods = ["dhp", "hdp", "gdhp", "bptt", "clone", "identify", "pss", "ctrnn", "diagnosis"]
    train.add_argument("--method", choices=methods, default="dhp")
    train.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a new .onnx or .json file")
    train.add_argument("--minutes", type=_at_least(float, 0.01), metavar="M", help="how long (default: 5)")
    train.add_argument(
        "--updates", type=_at_least(int, 1), metavar="N", help="or this many updates, which repeats exactly"
    )
    train.add_argument("--seed", type=_at_least(int, 0), default=0, metavar="N")
    train.add_argument("--from", dest="start", metavar="MODEL", help="fine-tune this model, or `shipped`")
    train.add_argument("--resume", action="store_true", help="go on from the checkpoint of the same command")
    for net, form in (("actor", "recurrent"), ("critic", "feedforward")):
        train.add_argument(f"--{net}", choices=["feedforward", "recurrent"], help=f"default: {form}, or as in --from")
    train.add_argument("--noise", action="store_true", help="perturb parameters, sensors and delays")
    train.add_argument(
        "--devil",
        type=_at_least(float, 0),
        default=0.0,
        metavar="SHARE",
        help="let a devil net scale load and generation by up to this",
    )
    train.add_argument(
        "--rate", type=_at_least(float, 1e-6), default=1.0, metavar="X", help="a factor on the learning rates"
    )
    train.add_argument(
        "--expert-days", type=_at_least(int, 1), default=16, metavar="N", help="days of mpc to clone from a scenario"
    )
    train.add_argument("--episodes", type=_at_least(int, 1), metavar="N", help="for diagnosis or on a dynamic grid")
    settable(train)
    machines = train.add_argument_group("on a dynamic grid, whose models are .json files")
    machines.add_argument("--plant", metavar="MODEL", help="what dhp trains through, from `--method identify`")
    for name in ("loadings", "inertias"):
        machines.add_argument(
            f"--{name}", type=_at_least(float, 0.01), nargs="+", metavar="X", help="the episodes take these in turn"
        )
    for name, about in (("exciter-only", "leave the governors alone"), ("one-step", "identify without free runs")):
        machines.add_argument(f"--{name}", action="store_true", default=None, help=about)
    for name, about in (
        ("voltage-weight", "of dhp's voltage error beside its swing (default: 0.02)"),
        ("delayed-share", "of dhp's episodes that have delay or lose their messages (default: 0.4)"),
    ):
        machines.add_argument(f"--{name}", type=_at_least(float, 0), metavar="X", help=about)

    node = command("node", "be one agent of one run after another, on any machine")
    node.add_argument(
        "--connect", required=True, metavar="ADDRESS", help="a run's tcp://HOST:PORT, or a broker's mqtts://HOST:PORT"
    )
    node.add_argument("--key", metavar="FILE", help="this node's file from `gridloop keys`")
    node.add_argument("--name", help="how scenarios name it (default: the key's name, else the machine's)")
    node.add_argument(
        "--controller", action="append", default=[], metavar="CLASS", help="a class of your own that a run may ask for"
    )
    node.add_argument("--patience", type=_at_least(float, 0.01), metavar="S", help="end after this long without a run")
    node.add_argument("--child", action="store_true", help="be quiet, and end when standard input closes")
    broker = node.add_argument_group("for a broker of your own")
    broker.add_argument("--ca", metavar="FILE", help="the certificate that signed the broker's")
    broker.add_argument("--username", metavar="NAME", help="its password is in GRIDLOOP_MQTT_PASSWORD, or:")
    broker.add_argument("--password-file", metavar="FILE")
    broker.add_argument("--prefix", default="gridloop", metavar="TOPIC", help="the first levels of every topic")
    broker.add_argument("--plain", action="store_true", help="allow one without TLS or credentials")

    keys = command("keys", "make the keys of a run, its nodes and their broker")
    keys.add_argument("folder", type=Path, metavar="DIR", help="a new folder, or one to add nodes to")
    keys.add_argument("nodes", nargs="*", metavar="NODE", help="the nodes' names")
    keys.add_argument("--broker", action="append", default=[], metavar="HOST", help="a name or address of the broker")
    keys.add_argument("--replace", action="store_true", help="give these nodes new keys, which shuts the old ones out")
    keys.add_argument(
        "--scenario", type=Path, metavar="FILE", help="allow its MQTT topics, and give its devices logins"
    )
    return root


def _at_least(kind: type, least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < math.pow(2, 31):
            raise argparse.ArgumentTypeError(f"must be at least {least:g}, and below 2^31")
        return kind(text)

    return number
