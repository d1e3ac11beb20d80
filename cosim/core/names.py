"""A user's name for something, as part of a file name or as one level of an MQTT topic."""

import hashlib
import re
import unicodedata

MAX_BYTES = 60


def safe_name(name: str) -> str:
    """Keeps letters and digits of every script, dots, dashes and underscores. Other ASCII characters become a dash.

    A name that is too long, or has a character that cannot be shown, ends with a hash, so that it stays distinct.
    """
    name = unicodedata.normalize("NFC", name)
    shown = "".join(letter if letter.isprintable() else "-" for letter in name)
    safe = re.sub(r"[^A-Za-z0-9_.\-\x80-\U0010ffff]+", "-", shown)
    if len(safe.encode()) <= MAX_BYTES and shown == name:
        return safe
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{safe.encode()[:MAX_BYTES].decode(errors='ignore')}-{digest}"


SHIPPED = "shipped"
"""Stands for the repository that comes with gridloop, where a folder can be named."""
