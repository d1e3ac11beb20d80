"""The network of a PSS/E .raw file as ANDES tables. Data that affect the result but are not modelled are refused."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from cosim.grids.errors import GridFileError
from cosim.models.dynamic.psse.records import PsseRecord
from cosim.models.dynamic.psse.sections import Sections
from cosim.models.dynamic.psse.transformers import Branch, ratings, three_winding, two_winding

DEFAULT_HZ = 60.0
UNKNOWN_KV = 110.0
"""Stands in for a bus's missing base voltage. No per-unit value depends on it."""
SMALLEST_X_PU = 1e-6
"""The reactance of a branch that the file gives none."""
_LOAD_BUS, _GENERATOR_BUS, _SWING_BUS, _ISOLATED_BUS = 1, 2, 3, 4
_NOT_MODELLED = {
    "two-terminal DC line": "MDC",
    "VSC DC line": "MDC",
    "multi-terminal DC line": None,
    "FACTS device": "MODE",
    "GNE device": None,
    "induction machine": "STAT",
}
"""Each such section, with the field that is 0 for a device out of service."""


class Generator(NamedTuple):
    """A generator of a .raw file. `is_swing` says whether it is at a swing (slack) bus."""

    record: PsseRecord
    row: dict[str, Any]
    """Its row of the table `PV` or `Slack`."""
    is_swing: bool


class RawNetwork:
    """The network of a .raw file, with its rows in `tables` by the name of ANDES's model.

    Loads, generators and branches are numbered from 1 in file order.
    """

    def __init__(self, path: Path) -> None:
        sections = Sections(path)
        self.base_mva, self.f_hz = sections.header["SBASE"], sections.header["BASFRQ"] or DEFAULT_HZ
        self.tables: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.generators: dict[tuple[int, str], Generator] = {}
        """By bus and upper-case ID."""
        self.lines: dict[tuple[int, int, str], str] = {}
        """ANDES's name for each line and two-winding transformer, by its buses and upper-case circuit."""
        self.notes = _controls_held(sections)
        self._buses: dict[int, PsseRecord] = {}
        self._set_points_pu: dict[int, float] = {}
        _refuse_what_is_not_modelled(sections)
        for record in sections["bus"]:
            self._add_bus(record)
        self._highest_bus, self._star_points = max(self._buses, default=0), 0
        for record in sections["load"]:
            self._add_load(record)
        for record in sections["fixed shunt"]:
            self._add_shunt(record, "STATUS", record["GL"], record["BL"])
        for record in sections["switched shunt"]:
            self._add_shunt(record, "STAT", 0.0, record["BINIT"])
        for record in sections["generator"]:
            self._add_generator(record)
        for record in sections["branch"]:
            shunts = {"b": "B", "g1": "GI", "b1": "BI", "g2": "GJ", "b2": "BJ"}
            self._add_line(record, {name: record[field] for name, field in {"r": "R", **shunts}.items()})
        for records in sections.transformers:
            self._add_transformer(records)
        for record in sections["switching device"]:
            self._add_line(record, {"r": 0.0})
        if not any(each.is_swing and each.row["u"] for each in self.generators.values()):
            raise GridFileError(f"{path.name} has no generator in service at a swing bus; give one such bus IDE 3")

    def bus(self, record: PsseRecord, field: str) -> int:
        """The bus that this field names. A minus sign only marks a branch's metered end."""
        if abs(record[field]) not in self._buses:
            raise record.error(f"there is no bus {record[field]:g}", f"correct {field}")
        return int(abs(record[field]))

    def rated_kv(self, bus: int) -> float:
        return self._buses[bus]["BASKV"] or UNKNOWN_KV

    def _add_bus(self, record: PsseRecord) -> None:
        if (bus := int(record["I"])) in self._buses:
            raise record.error(f"bus {bus} is there twice", "give each its own number")
        record.code("IDE", _LOAD_BUS, _GENERATOR_BUS, _SWING_BUS, _ISOLATED_BUS)
        self._buses[bus] = record
        voltage = {"v0": record["VM"] or 1.0, "a0": math.radians(record["VA"])}
        limits = {"vmax": record["NVHI"], "vmin": record["NVLO"]}
        self.tables["Bus"].append(
            {"idx": bus, "name": record.text("NAME"), "Vn": self.rated_kv(bus)} | voltage | limits
        )

    def _at_bus(self, record: PsseRecord, status: str) -> dict[str, Any]:
        """The columns `bus`, `Vn` and `u` (in service) of a device. One at an isolated bus is out of service."""
        bus = self.bus(record, "I")
        in_service = record.code(status, 0, 1) and self._buses[bus]["IDE"] != _ISOLATED_BUS
        return {"bus": bus, "Vn": self.rated_kv(bus), "u": int(in_service)}

    def _add_load(self, record: PsseRecord) -> None:
        row = self._at_bus(record, "STATUS")
        load = f"load {record.text('ID')!r} at bus {row['bus']}"
        if row["u"] and any(record[field] for field in ("IP", "IQ", "YP", "YQ")):
            cause = f"{load} has a constant-current or constant-admittance part (IP, IQ, YP, YQ), which is not modelled"
            raise record.error(cause, "add its power at the solved voltage to PL and QL")
        if row["u"] and record["DGENM"] and (record["DGENP"] or record["DGENQ"]):
            cause = f"{load} has distributed generation (DGENP, DGENQ), which is not modelled"
            raise record.error(cause, "subtract it from PL and QL, or make it a generator")
        powers = {"p0": record["PL"] / self.base_mva, "q0": record["QL"] / self.base_mva}
        self.tables["PQ"].append({"idx": f"PQ_{len(self.tables['PQ']) + 1}"} | row | powers)

    def _add_shunt(self, record: PsseRecord, status: str, g_mw: float, b_mvar: float) -> None:
        admittance = {"Sn": self.base_mva, "g": g_mw / self.base_mva, "b": b_mvar / self.base_mva}
        number = len(self.tables["Shunt"]) + 1
        self.tables["Shunt"].append({"idx": f"Shunt_{number}"} | self._at_bus(record, status) | admittance)

    def _add_generator(self, record: PsseRecord) -> None:
        row = self._at_bus(record, "STAT")
        bus, name = row["bus"], record.text("ID").upper()
        if (bus, name) in self.generators:
            raise record.error(f"generator {name!r} at bus {bus} is there twice", "give each its own ID")
        if row["u"]:
            self._check_generator(record, bus)
        powers = {"p0": "PG", "q0": "QG", "pmax": "PT", "pmin": "PB", "qmax": "QT", "qmin": "QB"}
        row |= {key: record[field] / self.base_mva for key, field in powers.items()}
        row |= {"idx": len(self.generators) + 1, "Sn": record["MBASE"] or self.base_mva, "v0": record["VS"]}
        if is_swing := self._buses[bus]["IDE"] == _SWING_BUS:
            row["a0"] = math.radians(self._buses[bus]["VA"])
        self.tables["Slack" if is_swing else "PV"].append(row)
        self.generators[bus, name] = Generator(record, row, is_swing)

    def _check_generator(self, record: PsseRecord, bus: int) -> None:
        generator = f"generator {record.text('ID')!r} at bus {bus}"
        if self._buses[bus]["IDE"] == _LOAD_BUS:
            raise record.error(f"{generator} is in service at a load bus", "give the bus IDE 2, or set STAT to 0")
        if record["IREG"] not in (0, bus):
            raise record.error(
                f"{generator} has remote voltage control of bus {record['IREG']:g} (IREG), which is not modelled",
                "set IREG to 0, and VS to the solved voltage of its own bus",
            )
        if record["RT"] or record["XT"]:
            cause = f"{generator} includes a step-up transformer (RT, XT), which is not modelled"
            raise record.error(cause, "give the transformer a record and a bus of its own")
        if record["WMOD"] not in (0, 1):
            cause = f"the reactive power of {generator} follows from a power factor (WMOD), which is not modelled"
            raise record.error(cause, "set WMOD to 1, and give its limits as QT and QB")
        if self._set_points_pu.setdefault(bus, record["VS"]) != record["VS"]:
            raise record.error(f"the generators at bus {bus} have different voltage set-points", "give them one VS")

    def _add_line(self, record: PsseRecord, values: Branch) -> None:
        self._add_between_buses(record, {"u": record.code("ST", 0, 1), "x": record["X"]} | values | ratings(record))

    def _add_transformer(self, records: list[PsseRecord]) -> None:
        first, impedances, *windings = records
        buses = [self.bus(first, field) for field in "IJK"[: len(windings)]]
        base_kv = [self._buses[bus]["BASKV"] for bus in buses]
        if len(buses) == 2:
            return self._add_between_buses(first, two_winding(records, base_kv, self.base_mva))
        self._star_points += 1
        star = buses[2] + 1 if buses[2] + 1 not in self._buses else self._highest_bus + self._star_points
        while star in self._buses:
            star += 1
        self._buses[star] = PsseRecord(first.place, [], "BASKV=1 IDE=1")
        voltage = {"v0": impedances["VMSTAR"] or 1.0, "a0": math.radians(impedances["ANSTAR"])}
        self.tables["Bus"].append({"idx": star, "name": "_".join(map(str, buses)), "Vn": 1.0} | voltage)
        for bus, branch in zip(buses, three_winding(records, base_kv, self.base_mva), strict=True):
            self._add_branch(bus, star, branch)
        return None

    def _add_between_buses(self, record: PsseRecord, values: Branch) -> None:
        start, end = self.bus(record, "I"), self.bus(record, "J")
        self.lines[start, end, record.text("CKT").upper()] = self._add_branch(start, end, values)

    def _add_branch(self, start: int, end: int, values: Branch) -> str:
        """Adds a row to the table `Line`, and returns its `idx`."""
        isolated = _ISOLATED_BUS in (self._buses[start]["IDE"], self._buses[end]["IDE"])
        row = {"idx": f"Line_{len(self.tables['Line']) + 1}", "bus1": start, "bus2": end} | values
        row |= {"Sn": self.base_mva, "Vn1": self.rated_kv(start), "Vn2": self.rated_kv(end)}
        self.tables["Line"].append(row | {"u": 0 if isolated else row["u"], "x": row["x"] or SMALLEST_X_PU})
        return str(row["idx"])


def _refuse_what_is_not_modelled(sections: Sections) -> None:
    for section, status in _NOT_MODELLED.items():
        for record in sections[section]:
            if status is None or record[status]:
                cause = f"{section} {record.text('NAME')!r:.20} is not modelled"
                raise record.error(cause, "remove it, and give its solved powers as loads at its buses")
    for record in sections["substation"]:
        raise record.error("the nodes and switches of substations are not modelled", "save a bus-branch case")


def _controls_held(sections: Sections) -> list[str]:
    """Notes on the controls that act only while PSS/E solves a power flow. A solved case holds their results."""
    controls = {
        "tap changers and phase shifters keep the file's ratios and angles": [
            winding for _, _, *windings in sections.transformers for winding in windings if winding["COD"] > 0
        ],
        "switched shunts keep their BINIT": [
            each for each in sections["switched shunt"] if each["MODSW"] * each["STAT"]
        ],
        "area interchange is not controlled": [each for each in sections["area"] if each["ISW"]],
    }
    return [
        f"{records[0].place}{f' and {len(records) - 1} more' if records[1:] else ''}: {held}."
        for held, records in controls.items()
        if records
    ]
