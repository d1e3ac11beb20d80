"""Opens a link in the user's browser."""

import html
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agents.runtime.processes import ChildProcess

FORWARDING_S = 60.0


@contextmanager
def in_browser(link: str) -> Iterator[None]:
    """Opens the link through a private file that redirects to it, as other users can read a process's arguments.

    The file is in the home folder for a minute, since a sandboxed browser cannot read the temporary folder.
    """
    with ExitStack() as stack:
        with suppress(OSError, RuntimeError):  # The link is printed as well.
            descriptor, name = tempfile.mkstemp(".html", "gridloop-", Path.home())
            stack.callback((path := Path(name)).unlink, missing_ok=True)
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">')
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            # Without TERM, no text browser is chosen.
            opener = ChildProcess(
                [sys.executable, "-P", "-m", "webbrowser", "-t", path.as_uri()], {"TERM": ""}, **quiet
            )
            stack.callback(opener.ended)
            timer = threading.Timer(FORWARDING_S, path.unlink, kwargs={"missing_ok": True})
            timer.start()
            stack.callback(timer.cancel)
        yield
