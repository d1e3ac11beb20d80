"""`gridloop keys`: makes the keys and certificates for runs on several machines."""

from argparse import Namespace
from pathlib import Path

from cosim.cli.command import Commands, add_command
from cosim.core.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "keys", "make the keys of a run, its nodes and their broker", main)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder, or one to add nodes to")
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="the nodes' names")
    parser.add_argument("--broker", action="append", default=[], metavar="HOST", help="a name or address of the broker")
    parser.add_argument(
        "--console", action="append", default=[], metavar="HOST", help="a name or address of the web console"
    )
    parser.add_argument(
        "--replace", action="store_true", help="give these nodes new keys, which shuts the old ones out"
    )
    parser.add_argument(
        "--scenario", type=Path, metavar="FILE", help="allow its MQTT topics, and give its devices logins"
    )


def main(options: Namespace) -> int:
    from cosim.keys.keyring import CLUSTER, CONSOLE, make_console_certificate, make_keys, password_path
    from cosim.keys.mosquitto import DEVICE_SUFFIX, mqtt_devices
    from cosim.simulation.loading import load_scenario

    folder, scenario = options.folder, None
    try:
        made = make_keys(folder, options.nodes, options.broker, options.replace)
        if options.console:
            make_console_certificate(folder, options.console)
        if options.scenario:
            # It is read only now, as it may name the keys that were just made.
            scenario = load_scenario(options.scenario)
            make_keys(folder, [], scenario=scenario)
    except ValueError as error:
        raise InputError(f"gridloop keys: {error}") from error
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; name a folder of keys, or a new one") from error
    print(f"{folder / 'run.key'}  for the scenario's controller.key")
    for name in dict.fromkeys(options.nodes):
        print(f"{folder / f'{name}.key'}  {'new' if name in made else 'kept'}; for `gridloop node --key` on {name}")
    for device in mqtt_devices(scenario) if scenario else ():
        print(f"{password_path(folder, device.name)}  for the device, which logs in as {device.name}{DEVICE_SUFFIX}")
    print(f"{folder / 'broker'}  for MQTT; in that folder, start or restart: mosquitto -c mosquitto.conf")
    print(f"{folder / CLUSTER}  for a Dask cluster, and `gridloop batch --tls`")
    if options.console:
        print(f"{folder / CONSOLE}  for the web console's --tls; browsers trust it once they have {folder / 'ca.pem'}")
    return 0
