"""The records of a PSS/E .dyr file as ANDES tables. No model is ever replaced by another."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cosim.grids.errors import GridFileError
from cosim.models.dynamic.psse.models import CONVERTER, EVENTS, MACHINE, MODELS, NEAREST, TO_SYSTEM_BASE
from cosim.models.dynamic.psse.raw import Generator, RawNetwork
from cosim.models.dynamic.psse.records import PsseRecord, lines_of

_TEXTS = ("JID", "CKT")
Row = dict[str, Any]


def dynamic_tables(path: Path, network: RawNetwork) -> dict[str, list[Row]]:
    """The rows of a .dyr file, by the name of ANDES's model. Raises GridFileError.

    Machines are numbered from 1: those of GENCLS in file order, then the others.
    """
    records: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
    for place, values in _records(path):
        records[_model_of(place, values)].append((place, values))
    _refuse_unknown({name: found[0][0] for name, found in records.items() if name not in MODELS | EVENTS})
    devices = _DeviceRowBuilder(network)
    tables = {name: [devices.row(name, *each) for each in records[name]] for name in MODELS if name in records}
    for name, (model, layout) in EVENTS.items():
        tables[model] = [_event(PsseRecord(*each, layout), layout) for each in records[name]]
    for key, generator in network.generators.items():
        if generator.row["u"] and not generator.is_swing and not devices.has_source(key):
            raise generator.record.error(
                f"generator {key[1]!r} at bus {key[0]} has no record of a machine in {path.name}",
                "add one, such as GENROU or GENCLS, or make the generator a negative load",
            )
    return tables


def _records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and the values of each record, which goes on over lines until a `/`."""
    place, record = "", list[str]()
    for line in lines_of(path):
        values, ended = line.split()
        place = place if record else line.place
        record += filter(None, values)
        if ended and record:
            yield place, record
            record = []
    if record:
        yield place, record


def _model_of(place: str, values: list[str]) -> str:
    """The name of a record's model. A user-written model, such as USRMDL, has it in the fourth value."""
    if len(values) < 4 or not values[1][0].isalpha():
        raise GridFileError(f"{place}: this is not a record like `1 'GENCLS' 1 4.0 0.0 /`; begin a comment with `/`")
    return values[3 if values[1].upper().startswith("USR") else 1].upper()[:20]


def _refuse_unknown(places: dict[str, str]) -> None:
    if places:
        named = ", ".join(f"{name} ({place})" for name, place in list(places.items())[:12])
        nearest = "".join(f"; the nearest to {name} is {NEAREST[name]}" for name in places if name in NEAREST)
        raise GridFileError(
            f"ANDES has no model {named} as PSS/E defines it; "
            f"convert those records to models that docs/dynamics.md lists, or remove them{nearest}"
        )


def _event(record: PsseRecord, layout: str) -> Row:
    texts = {field: record.text(field) for field in layout.split() if field != "-"}
    return {k: (int(x) if x.isdigit() else x) if k in ("model", "dev") else record[k] for k, x in texts.items()}


class _DeviceRowBuilder:
    """Converts .dyr records to ANDES rows, and links each device to the others of its generator."""

    def __init__(self, network: RawNetwork) -> None:
        self._network, self._machines = network, 0
        self._names: dict[tuple[tuple[int, str], str], str] = {}
        """ANDES's name for each device, by its generator and its kind."""

    def has_source(self, generator: tuple[int, str]) -> bool:
        return any((generator, kind.name) in self._names for kind in (MACHINE, CONVERTER))

    def row(self, model: str, place: str, values: list[str]) -> Row:
        kind, layout = MODELS[model]
        record, fields = PsseRecord(place, values, f"BUS MODEL ID {layout}"), layout.split()
        if len(values) - 3 != len(fields):
            cause = f"{model} has {len(values) - 3} values after its ID, and takes {len(fields)}"
            raise record.error(cause, "correct them, and end the record with `/`")
        key = self._generator(record, "BUS", "ID")
        whose, generator = f"generator {key[1]!r} at bus {key[0]}", self._network.generators[key]
        if (key, kind.name) in self._names or (kind.parent is None and self.has_source(key)):
            raise record.error(f"{model} is the second {kind.name} of {whose}", "remove one")
        if kind.parent and (key, kind.parent) not in self._names:
            raise record.error(f"{model} belongs to {whose}, which has no {kind.parent}", "add one, or remove this")

        row: Row = {field: record[field] for field in fields if field not in ("-", *_TEXTS)}
        row |= {"idx": f"{model}_{key[0]}_{key[1]}", "u": generator.row["u"]}
        if kind.parent:
            row[kind.link] = self._names[key, kind.parent]
        else:
            row |= {"gen": generator.row["idx"], "bus": key[0], "Sn": generator.row["Sn"]}
        for field, exponent in TO_SYSTEM_BASE.get(model, {}).items():
            row[field] *= (generator.row["Sn"] / self._network.base_mva) ** exponent
        for field in row.keys() & {"busr", "busr2"}:
            row[field] = self._network.bus(record, field) if row[field] else None
        if kind == MACHINE:
            self._complete_machine(model, row, record, generator)
        else:
            self._complete_control(model, row, record)
        self._names[key, kind.name] = row["idx"]
        return row

    def _generator(self, record: PsseRecord, bus: str, name: str) -> tuple[int, str]:
        if (key := (int(record[bus]), record.text(name).upper())) not in self._network.generators:
            raise record.error(
                f"the .raw file has no generator {key[1]!r} at bus {key[0]}", "correct the bus or the ID"
            )
        return key

    def _complete_machine(self, model: str, row: Row, record: PsseRecord, generator: Generator) -> None:
        if row["H"] <= 0:
            remedy = "give its inertia; a generator at the swing bus with no record is an infinite bus"
            raise record.error(f"{model} has no inertia (H is {row['H']:g}), which is not modelled", remedy)
        self._machines += 1
        row |= {"idx": f"{model}_{self._machines}", "Vn": generator.row["Vn"], "ra": generator.record["ZR"]}
        row |= {"M": 2 * row.pop("H")} | ({"xd1": generator.record["ZX"]} if model == "GENCLS" else {"xq2": row["xd2"]})

    def _complete_control(self, model: str, row: Row, record: PsseRecord) -> None:
        if model == "IEEEG1" and row.pop("JBUS"):
            if (second := (self._generator(record, "JBUS", "JID"), MACHINE.name)) not in self._names:
                raise record.error("the second generator of IEEEG1 has no machine", "add one, or set JBUS to 0")
            row["syn2"] = self._names[second]
        elif model == "REECA1":
            if row["Kqv"] and min(row["Iqh1"], -row["Iql1"]) < row["Imax"]:
                cause = "REECA1 limits its reactive current injection (Iqh1, Iql1), which is not modelled"
                raise record.error(cause, "use REECB1, or widen those limits to Imax")
            row["Vref1"] = row["Vref1"] or None  # A constant bias, which ANDES's initialisation cancels.
        elif model == "WTTQA1":
            row["Tn"] = row["Tn"] or None  # 0 stands for the generator's MBASE.
        elif model == "REPCA1":
            branch = int(row.pop("FROM")), int(row.pop("TO")), record.text("CKT").upper()
            if branch not in self._network.lines:
                cause = "REPCA1 measures circuit {2!r} from bus {0} to bus {1}, which the .raw file lacks".format(
                    *branch
                )
                raise record.error(cause, "name a branch, with its buses in the order of the .raw file")
            row |= {"line": self._network.lines[branch], "PLflag": 1}
