"""Reading a time series as a run does, for tests."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from cosim.core.clock import Clock, to_ms
from cosim.core.errors import InputError
from cosim.grids.tables import grid_of
from cosim.timeseries.binding import bind_all, read_profile
from cosim.timeseries.profiles import Profiles
from cosim.timeseries.settings import ProfileSettings

NET = pp.create_empty_network()
pp.create_buses(NET, 2, 0.4)
pp.create_ext_grid(NET, 0)
pp.create_line(NET, 0, 1, 0.1, "NAYY 4x50 SE")
pp.create_load(NET, 1, 0.001, name="Barn")
pp.create_sgen(NET, 1, 1.0, sn_mva=1.0)
GRID = grid_of(NET, "grid")


def profile(path, region="Europe/Berlin", **keys):
    settings = ProfileSettings(**{"target": "load", "file": str(path), **keys})
    return read_profile(settings, NET, GRID, ZoneInfo(region))


def series(path, start, steps, minutes=60, region="Europe/Berlin", **keys):
    """A run's values times 1000: kW, EUR/MWh, or W/m2 for the generator of 1 MW. `region` is the scenario's zone."""
    zone, entry = ZoneInfo(region), profile(path, region, **keys)
    clock = Clock(to_ms(datetime.fromisoformat(start), zone), minutes * 60_000, steps, zone)
    profiles = Profiles({entry.settings.signal: np.zeros(1)})
    if problems := bind_all([entry], profiles, clock):
        raise InputError(problems)
    return (1000 * profiles.sample(entry.settings.signal, clock.edges_ms(0, steps))[:, 0]).round(6).tolist()


def refusal(*run, **keys):
    with pytest.raises(InputError) as error:
        series(*run, **keys)
    return str(error.value)


def table(header, start, values, step="h", form="%Y-%m-%d %H:%M"):
    """CSV text with a row for each value that is not None."""
    times = pd.date_range(start, periods=len(values), freq=step)
    return f"Time,{header}\n" + "".join(
        f"{t:{form}},{v}\n" for t, v in zip(times, values, strict=True) if v is not None
    )
