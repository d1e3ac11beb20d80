"""The units of a time series, and how headers write them."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias
from unicodedata import normalize

Kind: TypeAlias = Literal["power", "reactive", "irradiance", "share", "price", "voltage", "temperature"]


@dataclass(frozen=True)
class Unit:
    """A unit in which a file may give its values."""

    name: str
    kind: Kind
    factor: float
    """Multiplies a value to give MW, Mvar, a share of the rating, EUR/kWh, kV or °C."""
    energy: bool = False
    """Whether a value is the energy of its interval, such as kWh. `factor` then gives MWh in place of MW."""
    zero: float = 0.0
    """Is added after `factor`."""


_PREFIXES = {"": 1e-6, "k": 1e-3, "M": 1.0, "G": 1e3}
_POWERS: dict[str, Kind] = {"W": "power", "var": "reactive"}
UNITS = [
    *(
        Unit(prefix + base + hours, kind, factor, bool(hours))
        for base, kind in _POWERS.items()
        for hours in ("", "h")
        for prefix, factor in _PREFIXES.items()
    ),
    Unit("W/m2", "irradiance", 1e-3),
    Unit("kW/m2", "irradiance", 1.0),
    Unit("Wh/m2", "irradiance", 1e-3, energy=True),
    Unit("kWh/m2", "irradiance", 1.0, energy=True),
    Unit("J/m2", "irradiance", 1e-3 / 3600, energy=True),
    Unit("kJ/m2", "irradiance", 1 / 3600, energy=True),
    Unit("MJ/m2", "irradiance", 1e3 / 3600, energy=True),
    Unit("J/cm2", "irradiance", 10 / 3600, energy=True),
    Unit("pu", "share", 1.0),
    Unit("%", "share", 0.01),
    Unit("EUR/MWh", "price", 1e-3),
    Unit("EUR/kWh", "price", 1.0),
    Unit("ct/kWh", "price", 0.01),
    Unit("V", "voltage", 1e-3),
    Unit("kV", "voltage", 1.0),
    Unit("°C", "temperature", 1.0),
    Unit("°F", "temperature", 5 / 9, zero=-32 * 5 / 9),
    Unit("kelvin", "temperature", 1.0, zero=-273.15),
]
_BY_NAME = {unit.name.lower(): unit for unit in UNITS}
_WITH_LETTERS = _BY_NAME | {"c": _BY_NAME["°c"], "f": _BY_NAME["°f"], "k": _BY_NAME["kelvin"]}
"""A single letter is a unit only where a temperature is expected. Elsewhere it is a name, as in `Phase C`."""
_SPELLINGS = {
    r"(?:(?:° ?|(?<![a-z])(?:deg(?:rees?)?|grad)[ ._]*)c(?:elsius)?|(?<![a-z])(?:oc|celsius))(?![a-z])": " °c",
    r"(?:(?:° ?|(?<![a-z])deg(?:rees?)?[ ._]*)f(?:ahrenheit)?|(?<![a-z])fahrenheit)(?![a-z])": " °f",
    r"[ _]per[ _]| ?/ ?": "/",
    r"€|euros?": "eur",
    r"\b(eur)?(cents?|c)(?=/)": "ct",
    r"(\^|\*\*)2": "2",
    r"(?<=[wjh])[ .·*]?m(\^|\*\*)?[-−]2": "/m2",
    r"kilo(?=watt)": "k",
    r"mega(?=watt)": "m",
    r"(?<![a-z\d/])k (?=w(?:h|atts?)?(?![a-z/])|var)": "k",
    r"(?<![a-z])([km]?)watts?(?![a-z])": r"\1w",
    r"(?<![a-z])([kmg]?(?:w|var))[ .·*-](?:h|hours?)(?![a-z])": r"\1h",
    r"(?<=w)h/h(?![a-z])": "",
    r"p\.u\.?|kw/kwp|per/unit": "pu",
    r"percent": "%",
    r"(?<![a-z])(eur|ct|w)_(?=[km]wh|m2)": r"\1/",
}


def _plain(text: str) -> str:
    text = re.sub(r"\bmW", "milliW", normalize("NFKC", text)).lower()
    for spelling, plain in _SPELLINGS.items():
        text = re.sub(spelling, plain, text)
    return text


def unit_named(text: str, temperature: bool = False) -> Unit | None:
    """The unit that the whole text is, with or without brackets."""
    return (_WITH_LETTERS if temperature else _BY_NAME).get(_plain(text[:40].strip("[]() ")).strip())


def rate_of(unit: Unit) -> Unit:
    """The unit of power that goes with one of energy, such as kW for kWh. Any other unit itself."""
    rates = [each for each in UNITS if each.kind == unit.kind and not each.energy]
    return next((each for each in rates if each.factor == unit.factor), rates[0]) if unit.energy else unit


def unit_in(header: str, temperature: bool = False) -> Unit | None:
    """The one unit that a header states, as in `Power (kW)` or `p_mw`. In `PV 10 kW` it is part of a name."""
    text, by_name = _plain(header[:300]), _WITH_LETTERS if temperature else _BY_NAME
    bracketed = re.findall(r"[\[(](?:in )?([^\[\]()]*)[\])]", text)
    words = re.split(r"[\s_,:\[\]()]+", text.strip("[]() "))
    loose = [
        word
        for at, word in enumerate(words)
        if (len(word) > 1 or at == len(words) - 1) and not (at and re.fullmatch(r"(\d+x)?\d+(\.\d+)?", words[at - 1]))
    ]
    after_slash = re.findall(r"^[a-z ]{4,}/(\w+)$", text)
    for candidates in (bracketed, loose, after_slash):
        if found := {by_name[word.strip()] for word in candidates if word.strip() in by_name}:
            return found.pop() if len(found) == 1 else None
    return None


def without_unit(header: str) -> str:
    """`Farm` for `Farm [kW]`, `Farm in kW` or `Farm_kw`."""
    match = re.fullmatch(r"(.+?)(?: in |[\s_,]+|(?=[\[(]))([^\s_]+)", header[:300])
    return match[1] if match and unit_named(match[2]) else header
