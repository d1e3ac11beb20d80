"""PSS/E's transformers as ANDES branches, in pu of the system's base power and of the buses' base voltages.

PSS/E has a ratio on each side of the impedance, and the magnetising admittance at the first bus. ANDES has one ratio,
at the first bus, and the shunts are behind it.
"""

import math
from collections.abc import Sequence
from typing import Any

from cosim.models.dynamic.psse.records import PsseRecord

Branch = dict[str, Any]
_WINDINGS_IN_SERVICE = {0: (0, 0, 0), 1: (1, 1, 1), 2: (1, 0, 1), 3: (1, 1, 0), 4: (0, 1, 1)}
"""By the STAT of a three-winding transformer."""


def two_winding(records: Sequence[PsseRecord], base_kv: Sequence[float], base_mva: float) -> Branch:
    """A two-winding transformer as an ANDES branch, without its buses. `base_kv` has their base voltages."""
    first, impedances, one, two = records
    second_ratio = _ratio(first, two, base_kv[1])
    z_pu = _impedance(first, impedances, "1-2", base_mva) * second_ratio**2
    y_pu = _magnetising(first, impedances, one, base_kv[0], base_mva)
    return _branch(one, z_pu, y_pu, _ratio(first, one, base_kv[0]) / second_ratio, first.code("STAT", 0, 1))


def three_winding(records: Sequence[PsseRecord], base_kv: Sequence[float], base_mva: float) -> list[Branch]:
    """The branches from each of the three buses to the star point."""
    first, impedances, *windings = records
    z12, z23, z31 = (_impedance(first, impedances, pair, base_mva) for pair in ("1-2", "2-3", "3-1"))
    star_pu = (z12 + z31 - z23) / 2, (z12 + z23 - z31) / 2, (z23 + z31 - z12) / 2
    y_pu = _magnetising(first, impedances, windings[0], base_kv[0], base_mva), 0j, 0j
    ratios = [_ratio(first, winding, kv) for winding, kv in zip(windings, base_kv, strict=True)]
    in_service = _WINDINGS_IN_SERVICE[first.code("STAT", *_WINDINGS_IN_SERVICE)]
    return list(map(_branch, windings, star_pu, y_pu, ratios, in_service))


def ratings(record: PsseRecord) -> Branch:
    """The three ratings of a winding or a line, in MVA."""
    return {"rate_a": record["RATE1"], "rate_b": record["RATE2"], "rate_c": record["RATE3"]}


def _branch(winding: PsseRecord, z_pu: complex, y_pu: complex, ratio: float, in_service: int) -> Branch:
    if in_service and winding["TAB"]:
        raise winding.error(
            f"this transformer has impedance correction table {winding['TAB']:g}, which is not modelled",
            "multiply its impedance by the table's factor at its present tap, and set TAB to 0",
        )
    series = {"r": z_pu.real, "x": z_pu.imag, "tap": ratio, "phi": math.radians(winding["ANG"])}
    shunt = {"g1": y_pu.real * ratio**2, "b1": y_pu.imag * ratio**2}
    return {"u": in_service, "trans": 1} | series | shunt | ratings(winding)


def _ratio(first: PsseRecord, winding: PsseRecord, base_kv: float) -> float:
    """The winding's ratio, in pu of its bus's base voltage.

    WINDV is in that unit if CW is 1, in kV if CW is 2, and in pu of NOMV if CW is 3.
    """
    code = first.code("CW", 1, 2, 3)
    if code == 2:
        return _per_unit(winding, "WINDV", base_kv)
    return (winding["WINDV"] or 1.0) * (_per_unit(winding, "NOMV", base_kv) if code == 3 else 1.0)


def _per_unit(winding: PsseRecord, field: str, base_kv: float) -> float:
    """A field in kV, converted to pu of the bus's base voltage. A field of 0 means 1 pu."""
    if winding[field] and not base_kv:
        raise winding.error(f"{field} is in kV, and the winding's bus has no base voltage", "give the bus's BASKV")
    return winding[field] / base_kv if winding[field] else 1.0


def _impedance(first: PsseRecord, impedances: PsseRecord, pair: str, base_mva: float) -> complex:
    """The impedance between a pair of windings, in pu of the system's base.

    R and X are on the system's base if CZ is 1, and on the pair's own if CZ is 2. If CZ is 3, they are the load loss in
    W and |Z| on the pair's own base.
    """
    code, r, x = first.code("CZ", 1, 2, 3), impedances[f"R{pair}"], impedances[f"X{pair}"]
    own_mva = impedances[f"SBASE{pair}"] or base_mva
    z_pu = _from_loss(impedances, r / 1e6 / own_mva, x) if code == 3 else complex(r, x)
    return z_pu if code == 1 else z_pu * base_mva / own_mva


def _magnetising(
    first: PsseRecord, impedances: PsseRecord, winding: PsseRecord, base_kv: float, base_mva: float
) -> complex:
    """The magnetising admittance, in pu of the system's base.

    MAG1 and MAG2 are G and B if CM is 1. If CM is 2, they are the no-load loss in W and the exciting current in pu of
    the winding's own base.
    """
    if first.code("CM", 1, 2) == 1:
        return complex(first["MAG1"], first["MAG2"])
    own_mva = impedances["SBASE1-2"] or base_mva
    y_pu = _from_loss(first, first["MAG1"] / 1e6 / own_mva, first["MAG2"]).conjugate()
    return y_pu * own_mva / base_mva / _per_unit(winding, "NOMV", base_kv) ** 2


def _from_loss(record: PsseRecord, loss_pu: float, magnitude_pu: float) -> complex:
    if abs(magnitude_pu) < loss_pu:
        raise record.error("the loss is more than the impedance or the exciting current allows", "give it in W")
    return complex(loss_pu, math.sqrt(magnitude_pu**2 - loss_pu**2))
