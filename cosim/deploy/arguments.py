"""The arguments of `gridloop deploy`. It imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser


def add_arguments(deploy: ArgumentParser) -> None:
    deploy.add_argument("inventory", metavar="INVENTORY")
