import sys
from argparse import Namespace

from cosim.cli import FAILED
from cosim.hardware.orders import OrderReply, give


def main(options: Namespace) -> int:
    return show_answer(give(options.folder, options.action))


def show_answer(answer: OrderReply) -> int:
    print(answer.text, file=sys.stdout if answer.done else sys.stderr)
    return 0 if answer.done else FAILED
