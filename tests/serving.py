"""`gridloop view` and `--view` as users start them, and plain requests to their servers."""

import json
import re
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from lab import until
from support import GRIDLOOP


class Served:
    """A command that has printed its links."""

    def __init__(self, processes, *arguments, within=()):
        self.process = processes.start(*within, *GRIDLOOP, *arguments, "--no-browser")

        def links():
            text = self.process.log.read_text()
            assert self.process.poll() is None, text
            return re.findall(r"https?://\S+", text) if re.search(r"Read-only: \S+\n|Ctrl-C stops", text) else None

        found = until(links, 120, "the link")
        self.link, self.wall_link = found[0], found[-1]
        self.read_only_link = self.wall_link.partition("?")[0]
        self.origin = self.link.rsplit("/", 2)[0]

    def get(self, name, body=None):
        status, text, _ = request(self.link + name, body and json.dumps(body))
        assert status == 200, text
        return json.loads(text)

    @property
    def status(self):
        return until(lambda: self.get("status")["status"], 60)

    def do(self, action, **keys):
        assert self.status
        status, text, _ = request(self.link + "action", json.dumps({"action": action, **keys}), Origin=self.origin)
        assert status == 200 and json.loads(text)["done"], text


def request(url, body=None, tls=None, **headers):
    """The status, the text and the headers of the answer. With a body, it is a POST."""
    parts = urlsplit(url)
    connection = (
        HTTPSConnection(parts.netloc, timeout=60, context=tls) if tls else HTTPConnection(parts.netloc, timeout=60)
    )
    try:
        connection.request(
            "POST" if body else "GET", url.removeprefix(f"{parts.scheme}://{parts.netloc}"), body, headers
        )
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()
