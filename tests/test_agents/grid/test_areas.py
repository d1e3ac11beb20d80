import numpy as np
import pytest
from support import LV, MV, resolved

from agents.grid.areas import connections, split
from agents.grid.circuit import components


@pytest.mark.parametrize(("name", "count"), [(LV, 1), (LV, 3), (LV, 15), (MV, 4), (MV, 32), ("pandapower:case118", 5)])
def test_every_area_is_in_one_piece(name, count):
    grid = resolved(name).grid
    owner, ends = split(grid, count), connections(grid)
    pieces = components(len(owner), ends[owner[ends[:, 0]] == owner[ends[:, 1]]])
    assert sorted(set(owner)) == list(range(count))
    assert len(set(pieces)) == count


def test_each_device_has_one_agent_and_a_tie_line_has_two():
    areas = resolved(controller={"kind": "objectnet", "agents": 3}).areas()
    grid = areas[0].grid
    for table in ("bus", "load", "sgen", "storage"):
        assert sorted(np.concatenate([area.own[table].index for area in areas])) == sorted(grid[table].index)
    assert sum(len(area.own.line) for area in areas) == len(grid.line) + 2
    assert all(area.number in areas[other].neighbours for area in areas for other in area.neighbours)
