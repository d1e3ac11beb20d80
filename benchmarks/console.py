"""Whether the 10 ms step of `realtime.py` holds with the console open. It needs Chromium, and an idle machine.

python benchmarks/console.py [SECONDS] [--priority]

With --priority, the run is started by `chrt` at a real-time priority. That needs Linux, and root.
"""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from realtime import HEADER, SECONDS, row, scenario_keys

import cosim

STEP_MS, ACTION_S = 10, 5.0
REAL_TIME_PRIORITY = ["chrt", "--reset-on-fork", "--rr", "1"]
PAGES = {"None": 0, "One page": 1, "One page and a wall screen": 2}


def operate(run: subprocess.Popen[str], links: list[str], seconds: float) -> str:
    """Trips or restores a line every few seconds. Returns the server's load, and the median wait for the diagram."""
    (server,) = (child for child in psutil.Process(run.pid).children() if "cosim.console" in child.cmdline())
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page, *others = (browser.new_page(viewport={"width": 1920, "height": 1080}) for _ in links)
        for each, link in zip((page, *others), links, strict=True):
            each.goto(link)
            each.get_by_text("Paused").wait_for()
        page.evaluate("explorer.select(explorer.grid.find('line', 5))")
        page.get_by_role("button", name="Resume").click()
        server.cpu_percent()
        waits_s, last_s = [], time.monotonic() + seconds - 2 * ACTION_S
        for button, state in itertools.cycle([("Trip", "visible"), ("Restore", "hidden")]):
            page.wait_for_timeout(1000 * ACTION_S)
            if (began_s := time.monotonic()) > last_s:
                break
            page.locator("#actions").get_by_role("button", name=button).dispatch_event("click")
            page.locator("#counts").get_by_text("without supply").wait_for(state=state)
            waits_s.append(time.monotonic() - began_s)
        load = server.cpu_percent()
        page.get_by_text("The run has ended").wait_for()
    return f"{load:.0f} | {statistics.median(waits_s):.1f} |"


def measure(pages: int, seconds: float, priority: bool) -> str:
    with tempfile.TemporaryDirectory() as name:
        (scenario := Path(name, "scenario.yaml")).write_text(json.dumps(scenario_keys(STEP_MS, seconds)))
        command = REAL_TIME_PRIORITY.copy() if priority else []
        command += [sys.executable, "-m", "cosim", "hil", "run", str(scenario), "--out", f"{name}/run"]
        command += ["--view", "--no-browser", "--paused"] if pages else []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
            try:
                links = [run.stdout.readline().split()[-1] for _ in range(pages)]
                more = operate(run, links, seconds) if pages else "– | – |"
                run.communicate(timeout=seconds + 120)
            finally:
                run.terminate()
        return f"{row(cosim.Result(Path(name, 'run')))} {more}"


if __name__ == "__main__":
    seconds = next((float(each) for each in sys.argv[1:] if each != "--priority"), SECONDS)
    print(f"| Console {HEADER} Server, % of a core | Click to diagram, s |\n" + "|---" * 10 + "|")
    for title, pages in PAGES.items():
        print(f"| {title} {measure(pages, seconds, '--priority' in sys.argv)}", flush=True)
