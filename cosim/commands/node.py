import re
import sys
from argparse import Namespace

from agents.node import end_with_parent, serve
from cosim.cli import FAILED
from cosim.errors import InputError


def main(options: Namespace) -> int:
    if not re.fullmatch(r"tcp://127\.0\.0\.1:\d{1,5}", options.connect):
        raise InputError(f"--connect {options.connect}: the link is not encrypted, so use tcp://127.0.0.1:PORT")
    if options.child:
        end_with_parent()
    serve(options.connect, options.controller, options.patience)
    print(f"No word from {options.connect} for {options.patience:g} s.", file=sys.stderr)
    return FAILED
