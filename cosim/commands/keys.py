from argparse import Namespace

from cosim.errors import InputError
from cosim.keys.ring import CLUSTER, make_keys


def main(options: Namespace) -> int:
    folder = options.folder
    try:
        made = make_keys(folder, options.nodes, options.broker, options.replace)
    except ValueError as error:
        raise InputError(f"gridloop keys: {error}") from error
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; name a folder of keys, or a new one") from error
    print(f"{folder / 'run.key'}  for the scenario's controller.key")
    for name in dict.fromkeys(options.nodes):
        print(f"{folder / f'{name}.key'}  {'new' if name in made else 'kept'}; for `gridloop node --key` on {name}")
    print(f"{folder / 'broker'}  for MQTT; in that folder, start or restart: mosquitto -c mosquitto.conf")
    print(f"{folder / CLUSTER}  for a Dask cluster, and `gridloop batch --tls`")
    return 0
