"""The arguments of `gridloop experience`. It imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser


def add_arguments(experience: ArgumentParser) -> None:
    experience.add_subparsers(dest="action", required=True, metavar="ACTION")
