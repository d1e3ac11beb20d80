"""The files with which mosquitto admits a set of keys, and lets each node use only its own topics."""

import base64
import hashlib
from collections.abc import Iterable

from agents.transports.access import RUN, Key

ITERATIONS = 1000
"""The passwords are random and long, so more would only slow a login."""
TOPICS = f"""\
pattern read gridloop/node/%u/+
pattern write gridloop/idle/%u/+
pattern write gridloop/run/+/%u/+
pattern read gridloop/live/#

user {RUN}
topic readwrite gridloop/#
"""


def configuration(port: int = 8883) -> str:
    """Its paths are relative, so that the folder can be copied to the broker's machine."""
    return f"""\
# Start it from this folder: mosquitto -c mosquitto.conf
listener {port}
certfile certificate.pem
keyfile private.pem
allow_anonymous false
password_file passwords
acl_file topics
# Without this, each round trip takes some 90 ms.
set_tcp_nodelay true
"""


def passwords(keys: Iterable[Key]) -> str:
    """In mosquitto's own format, PBKDF2 with SHA-512. The same keys give the same file."""
    lines = []
    for key in keys:
        salt = hashlib.sha256(key.secret.encode()).digest()[:12]
        hashed = hashlib.pbkdf2_hmac("sha512", key.password.encode(), salt, ITERATIONS)
        lines.append(
            f"{key.username}:$7${ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(hashed).decode()}\n"
        )
    return "".join(lines)
