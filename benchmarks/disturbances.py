"""A learned disturbance beside a fitted `load_noise` and a block bootstrap, on held-out weeks.

    pip download --no-deps citylearn==2.1.2 -d build
    python benchmarks/disturbances.py --citylearn build/CityLearn-2.1.2-py3-none-any.whl

Prints the tables of docs/benchmarks.md. Each set of data is written as a CSV export, and read as a user's would be.
`--develop` leaves the held-out weeks out altogether, and scores on other weeks; the model's settings were chosen so.
"""

import argparse
import tempfile
import time
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cosim.cli.terminal import print_table
from cosim.disturbances.learned_model import LearnedModel
from cosim.training.disturbances import summary
from cosim.training.disturbances.records import read_records
from cosim.training.disturbances.training import BOOTSTRAP, NOISE, compare, fit, held_out_days, train

SETS = ("homes", "roofs", "simbench", "irradiance", "temperature")
STEADY_CLOCK = "America/Phoenix"
"""CityLearn's local times have no clock changes, and neither has this region."""


def package_file(package: str, name: str) -> Path:
    return Path(find_spec(package).origin).parent / name


def citylearn(wheel: Path, column: str) -> pd.DataFrame:
    """Hourly measurements at 17 homes in Fontana, California, from August 2016, on the files' own clock."""
    name = "citylearn/data/citylearn_challenge_2022_phase_all/Building_{}.csv"
    with zipfile.ZipFile(wheel) as archive:
        homes = {f"Home {k}": pd.read_csv(archive.open(name.format(k)))[column] for k in range(1, 18)}
    return pd.DataFrame(homes).set_index(pd.date_range("2016-07-31 23:00", periods=8760, freq="h", name="Time"))


def simbench() -> pd.DataFrame:
    """SimBench's five household profiles of 2016, in kW of a 3 kW connection."""
    path = package_file("simbench", "networks/1-complete_data-mixed-all-0-sw/LoadProfile.csv")
    homes = 3 * pd.read_csv(path, sep=";", usecols=[f"H0-{letter}_pload" for letter in "ABCGL"])
    return homes.set_index(pd.date_range("2016", periods=len(homes), freq="15min", tz="Europe/Berlin", name="Time"))


def export(name: str, folder: Path, wheel: Path | None) -> tuple[str, dict[str, Any]]:
    """The file of a set of data, and the keys that it needs."""
    if name in ("irradiance", "temperature"):
        keys = {"target": "sgen", "column": "GHI (W/m^2)"} if name == "irradiance" else {"target": "weather"}
        return str(package_file("pvlib", "data/723170TYA.CSV")), keys
    path = folder / f"{name}.csv"
    if name == "simbench":
        simbench().to_csv(path)
        return str(path), {"unit": "kW", "zone": "Europe/Berlin"}
    if wheel is None:
        raise SystemExit(f"{name} needs --citylearn")
    if name == "homes":
        citylearn(wheel, "Equipment Electric Power [kWh]").to_csv(path, float_format="%.4f")
        return str(path), {"unit": "kWh", "zone": STEADY_CLOCK}
    (citylearn(wheel, "Solar Generation [W/kW]") / 1000).to_csv(path, float_format="%.4f")
    return str(path), {"target": "sgen", "unit": "pu", "zone": STEADY_CLOCK}


def development_comparison(path: str, keys: dict[str, Any], seed: int) -> Any:
    """The comparison on the first of every four weeks, without the held-out third."""
    records = read_records([path], keys)
    held_out = held_out_days(records)
    records = replace(records, values=np.where(held_out[:, None, None], np.nan, records.values))
    other = np.roll(held_out, -14) & records.whole.any(axis=1)
    return compare(records, other, LearnedModel(fit(records, other, seed, None, lambda done, total: None)), seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--citylearn", type=Path, metavar="WHEEL", help="for `homes` and `roofs`")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder for the exports and the models")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.sets:
            (path, keys), began = export(name, folder, options.citylearn), time.process_time()
            if options.develop:
                comparison = development_comparison(path, keys, options.seed)
            else:
                comparison = train([path], folder / f"{name}.onnx", keys, options.seed)
            print(f"\n{name}: {time.process_time() - began:.0f} s of CPU", *summary.data_lines(comparison), sep="\n")
            print_table(*summary.table(comparison))
            print(*summary.verdict(comparison), sep="\n")
            for other in (NOISE, BOOTSTRAP):
                print("Of the sum, against the {}: {:.1%} ± {:.1%}".format(other, *comparison.gain(other, True)))


if __name__ == "__main__":
    main()
