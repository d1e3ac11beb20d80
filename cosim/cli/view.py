"""`gridloop view`: serves a folder of results to a browser. Also the option `--view` of the commands that run."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cosim.cli.command import FAILED, Commands, add_command
from cosim.cli.report import write_page_of
from cosim.core.errors import InputError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from cosim.console.process import ServerProcess
    from cosim.operation.link import Console


def register(commands: Commands) -> None:
    parser = add_command(commands, "view", "explore results in a browser, also while their run goes on", main)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder with the results")
    _add_server(parser)


def add_view(parser: ArgumentParser) -> None:
    """Adds `--view` and its options, which `console_of` reads."""
    parser.add_argument("--view", action="store_true", help="watch and operate the run in a browser")
    parser.add_argument("--paused", action="store_true", help="with --view, wait before the first step")
    _add_server(parser)


def _add_server(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, metavar="N", help="of the web server (default: any free one)")
    parser.add_argument("--host", metavar="ADDRESS", help="on which it listens (default: 127.0.0.1); others need --tls")
    parser.add_argument("--tls", metavar="FILE", help="its certificate and key, from `gridloop keys --console`")
    parser.add_argument("--no-browser", action="store_true", help="only print the link")


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and int(text) < 2**16):
        raise ArgumentTypeError("must be a whole number up to 65535")
    return int(text)


def main(options: Namespace) -> int:
    from cosim.console.browser import in_browser

    folder: Path = options.folder
    is_run = (folder / "layout.json").is_file()
    if not is_run and not (folder / "report.html").is_file():
        write_page_of(folder)
    with closing(_start(options)) as server, ExitStack() as stack:
        server.show(folder)
        print(f"Results: {server.ready.read_only_link}\nCtrl-C stops the server.", flush=True)
        if not options.no_browser:
            stack.enter_context(in_browser(server.ready.read_only_link))
        return _wait(server)


@contextmanager
def console_of(options: Namespace) -> Iterator[Console | None]:
    """The console that `--view` asks for. In a terminal, it stays open after the run until Ctrl-C."""
    if not options.view:
        for name in ("paused", "port", "host", "tls", "no_browser"):
            if (value := getattr(options, name)) is not None and value is not False:
                raise InputError(f"--{name.replace('_', '-')}: is an option of the web console; add --view")
        yield None
        return
    from cosim.console.browser import in_browser

    with closing(_start(options)) as server, ExitStack() as stack:

        def attach(folder: Path) -> AbstractContextManager[Connection]:
            print(f"Console: {server.ready.link}\nRead-only: {server.ready.read_only_link}?wall", flush=True)
            if not options.no_browser:
                stack.enter_context(in_browser(server.ready.link))
            return server.attach(folder)

        yield attach
        if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
            print("The run has ended, and its page stays open. Ctrl-C stops the server.")
            _wait(server)


def _start(options: Namespace) -> ServerProcess:
    from cosim.console.access import Address
    from cosim.console.process import ServerProcess

    given = {name: value for name in ("host", "port", "tls") if (value := getattr(options, name)) is not None}
    return ServerProcess(Address(**given))


def _wait(server: ServerProcess) -> int:
    with suppress(KeyboardInterrupt):
        print(f"The web server {server.wait()}.", file=sys.stderr)
        return FAILED
    return 0
