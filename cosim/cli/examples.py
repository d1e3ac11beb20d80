from argparse import Namespace

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.scenario.examples import examples


def main(options: Namespace) -> int:
    known = examples()
    if options.name is None:
        for name, path in known.items():
            print(f"{name:<18}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")
    elif options.name in known:
        print(known[options.name].read_text("utf-8"), end="")
    else:
        raise InputError(f"there is no example {options.name!r}; {suggest(options.name, known)}")
    return 0
