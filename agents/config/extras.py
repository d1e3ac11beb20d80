"""How a user installs one of gridloop's optional extras."""

import shlex
import sys


def how_to_install(extra: str) -> str:
    """The remedy for a missing extra. It names this Python, as a plain `pip` may be that of another environment."""
    if sys.platform == "win32":  # Its shells know no single quotes.
        return f'in gridloop\'s folder, run: {sys.executable} -m pip install ".[{extra}]"'
    return f"in gridloop's folder, run: {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
