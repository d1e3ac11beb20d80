"""The example with a SCADA master, a charger and an FMU, as its how-to guide runs it."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lab import call, until
from ports import free_port
from support import ROOT, assert_matches_runpp, wide

import cosim
from cosim.cli import main


def test_the_master_limits_the_charger_and_the_cold_store_recovers_from_an_outage(tmp_path):
    folder, out, port = shutil.copytree(ROOT / "examples/lab", tmp_path / "lab"), tmp_path / "run", free_port()
    call(sys.executable, "-m", "pythonfmu", "build", "-f", "cold_store.py", cwd=folder)
    changes = {"hardware.0.listen": f"127.0.0.1:{free_port()}", "hardware.1.listen": f"127.0.0.1:{port}"}
    changes |= {"realtime.speed": 3, "hardware.0.period": "300ms"}
    scenario = cosim.load_scenario(folder / "feeder.yaml", changes)

    def operate():
        try:
            until((out / "simulator-cold-store.log").exists, 60)
            return call(sys.executable, folder / "master.py", port, 1.5).splitlines()
        finally:
            main(["hil", "stop", str(out)])

    with ThreadPoolExecutor() as threads:
        master = threads.submit(operate)
        with pytest.raises(KeyboardInterrupt):
            cosim.run_hardware(scenario, out, arm=True, report=False)
    # The last line depends on how many steps the outage has taken.
    guide = (ROOT / "docs/how-to/build-a-lab.md").read_text("utf-8")
    assert [line in guide for line in master.result()[:-1]] == [True] * 3

    result = cosim.Result(out)
    store_kw, charger_kw = 1000 * wide(result, "load.p_mw")[:, [7, 28]].T
    dead = np.flatnonzero(np.isnan(result.table("bus").query("index == 1").vm_pu))
    assert len(dead) >= 2 and not store_kw[dead].any()
    # Without cooling, the room nears 20 °C. Each K above 4 °C asks for 10 kW, and one step of cooling has passed.
    warm_c = 20 - (20 - 4.762) * np.exp(-len(dead) / 120)
    final_c = 20 - 40 * min((warm_c - 4) / 2, 1)
    cooled_c = final_c + (warm_c - final_c) * np.exp(-1 / 120)
    assert store_kw[dead[-1] + 2] == pytest.approx(min(10 * (cooled_c - 4), 20), abs=0.05)
    assert (charger_kw.max(), charger_kw[dead[-1]]) == pytest.approx((11, 4.2), abs=0.05)
    assert_matches_runpp(result, dead[0] - 1)
    shutil.rmtree(folder)
    assert cosim.replay(out, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]
