"""A page in headless Chromium, which fails its test on a console error or on a request that leaves the machine."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright
from support import program

LAPTOP, WALL = {"width": 1366, "height": 768}, {"width": 2560, "height": 1440}
DEADLINE_MS = 60_000
_FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]


@contextmanager
def chromium():
    """The Chromium on the PATH. It resolves no host name. Starting it takes a second, so share it among tests."""
    path = program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


@contextmanager
def visit(browser, address, size=LAPTOP, allowed=(), **options):
    """A Playwright page at `address`, a URL or a path. Console errors that contain a text in `allowed` are expected."""
    problems = []

    def check(url):
        parts = urlsplit(url)
        if parts.scheme not in ("file", "data", "blob") and parts.hostname not in ("127.0.0.1", "localhost"):
            problems.append(f"a request to {url}")

    with browser.new_context(viewport=size, **options) as context:
        context.set_default_timeout(DEADLINE_MS)
        context.on("request", lambda request: check(request.url))
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("weberror", lambda error: problems.append(f"{error.error.message}\n{error.error.stack[:600]}"))
        page = context.new_page()
        page.on("websocket", lambda socket: check(socket.url))
        try:
            page.goto(address if isinstance(address, str) else address.as_uri())
            yield page
        finally:
            unexpected = [problem for problem in problems if not any(text in problem for text in allowed)]
            assert not unexpected, unexpected


def settled(page):
    """Wait until the views have drawn what was last asked of them."""
    page.wait_for_selector("body[aria-busy=false]", state="attached")
