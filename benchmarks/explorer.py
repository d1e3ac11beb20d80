"""The size of a run's page, the time to write it, and the time until it is usable. Prints Markdown.

pip install '.[dev]' && python benchmarks/explorer.py [--keep DIR]       It needs chromium on the PATH.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

import cosim
from cosim.report.page import write_report

MAX_MB, MAX_S, LOADS = 15, 3, 3
YEAR = {"grid": "simbench:1-MV-rural--2-sw", "time": {"start": "2016-01-01", "duration": "366d"}}
DAY = {"grid": "simbench:1-MVLV-rural-all-0-sw", "time": {"start": "2016-06-06", "duration": "1d"}}
# Noise does not compress, and `balance` adds set-points.
NOISY = {
    "controller": "balance",
    "disturbances": [{"kind": "load_noise"}, {"kind": "clouds", "rate": "6/d", "duration": "30min"}],
}
CASES = {
    "A year of 99 buses": YEAR | {"controller": "local"},
    "The same with noise, under `balance`": YEAR | NOISY,
    "A day of 5,479 buses": DAY | {"controller": "local"},
    "That day with noise, under `balance`": DAY | NOISY,
}
DRAWN = "body[aria-busy=false]"


def load_s(browser: Browser, path: Path) -> tuple[float, float, float]:
    """The seconds until the list, the diagram and the traces are drawn, the browser's CPU seconds in all its processes
    until then, and the seconds to show an element."""

    def cpu_s() -> float:
        return sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])

    session = browser.new_browser_cdp_session()
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        page.wait_for_timeout(2000)  # Until the new tab has started.
        used_s, began = cpu_s(), time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector(DRAWN)
        usable_s, used_s = time.perf_counter() - began, cpu_s() - used_s
        page.fill("#search", "trafo 0")
        began = time.perf_counter()
        page.press("#search", "Enter")
        page.wait_for_selector(DRAWN)
        return usable_s, used_s, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs in this folder, and reuse them")
    keep = parser.parse_args().keep
    print(f"The limits are {MAX_MB} MB and {MAX_S} s.\n")
    print("| Run | Page | Written in, CPU | Usable after | The browser's CPU until then | An element after |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for number, (name, scenario) in enumerate(CASES.items()):
            folder = Path(keep or scratch, str(number)).absolute()
            result = cosim.Result(folder) if folder.exists() else cosim.run(scenario, folder, report=False)
            began = time.process_time()
            path = write_report(result)
            written_s = time.process_time() - began
            loads_s = map(statistics.median, zip(*(load_s(browser, path) for _ in range(LOADS)), strict=True))
            times = " | ".join(f"{seconds:.1f} s" for seconds in (written_s, *loads_s))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} MB | {times} |", flush=True)


if __name__ == "__main__":
    main()
