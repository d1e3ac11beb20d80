"""`gridloop view` on finished results."""

import json
import shutil
import signal
import sys

import pexpect
from browser import settled, visit
from lab import call, namespaces
from serving import Served, request
from support import GRIDLOOP, ROOT, wide

import cosim
from cosim.cli import main


def test_a_studys_row_leads_to_its_run_at_full_resolution(browser, processes, write, village, tmp_path):
    keys = {
        "grid": str(village),
        "time": {"duration": "3000min", "step": "1min"},
        "disturbances": [{"kind": "load_noise"}],
    }
    study = write(json.dumps({"scenario": str(write(json.dumps(keys), "village.yaml")), "seeds": 2, "keep": "tables"}))
    assert main(["batch", str(study), "--out", str(tmp_path / "out"), "--workers", "1"]) == 0
    served = Served(processes, "view", tmp_path / "out")
    with visit(browser, served.link, allowed=["ERR_CONNECTION_REFUSED"]) as page:
        page.locator("a[href^='runs/']").first.dispatch_event("click")
        page.wait_for_function("() => window.explorer?.state")
        run = cosim.Result(tmp_path / "out" / page.url.removeprefix(served.link).removesuffix("report.html"))
        page.locator("#slider").fill("1234")
        page.wait_for_function("() => explorer.state.snapshot.first === 1234")
        assert page.evaluate("explorer.state.snapshot.values['bus.vm_pu'].low") == wide(run, "bus.vm_pu")[1234].tolist()
        assert page.locator("#lamps").count() == 0 and page.get_by_role("button", name="Summary").is_visible()

        settled(page)
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 0
        page.locator("#slider").fill("10")
        page.get_by_text("The server has stopped").wait_for()


def test_another_computer_reads_a_stored_run_over_tls(processes, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", tmp_path / "run")
    keys = tmp_path / "keys"
    assert main(["keys", str(keys), "--console", "10.77.0.1"]) == 0
    fetch = (
        "import http.client, ssl, sys\n"
        "_, _, host, path = sys.argv[1].split('/', 3)\n"
        "link = http.client.HTTPSConnection(host, timeout=50, context=ssl.create_default_context(cafile=sys.argv[2]))\n"
        "link.request('GET', f'/{path}progress')\n"
        "print(link.getresponse().read().decode())"
    )
    with namespaces(2) as (hub, wall):
        served = Served(
            processes, "view", tmp_path / "run", "--host", "0.0.0.0", "--tls", keys / "console.pem", within=hub
        )
        assert served.link.startswith("https://10.77.0.1:")
        progress = json.loads(call(*wall, sys.executable, "-c", fetch, served.link, keys / "ca.pem"))
    assert (progress["steps"], progress["ending"]["status"]) == (cosim.Result(tmp_path / "run").summary["steps"], "ok")


def test_in_a_terminal_the_page_stays_open_after_the_run_with_the_runs_to_compare(write, village, tmp_path):
    scenario = write(f"grid: {village}\ntime: {{duration: 30min, step: 15min}}\ncontroller: none\n")
    options = ["run", str(scenario), "--out", str(tmp_path / "run"), "--against", "local", "--view", "--no-browser"]
    with pexpect.spawn(
        GRIDLOOP[0], [*GRIDLOOP[1:], *options], timeout=120, encoding="utf-8", dimensions=(40, 200)
    ) as terminal:
        terminal.expect(r"Console: (http://[\d.:]+/[0-9a-f]+/)")
        link = terminal.match[1]
        terminal.expect("its page stays open")
        assert request(link)[0] == 200
        frame = json.loads(request(f"{link}frame", json.dumps({"run": 1, "keys": ["bus.vm_pu"], "step": 1}))[1])
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0
    assert (
        frame["values"]["bus.vm_pu"]["low"]
        == wide(cosim.Result(tmp_path / "run/against/local"), "bus.vm_pu")[1].tolist()
    )
