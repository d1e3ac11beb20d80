"""Corrections to equations of ANDES 2.0 that leave out a value of the case or a reference."""

import hashlib
from typing import Any

_HYGOV = {"pref": ("R * q0", "R * (pref0 / At + qNL)"), "gtpos": ("LG_y", "LG_y / tr")}
_DC_TRANSDUCER = {"vi": ("vref - v - ", "vref - LG_y - ")}
_AC_TRANSDUCER = {"vi": ("-v + ", "-LG_y + ")}
_CORRECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    # The second end has the first end's shunt in place of its own.
    "Line": {"a2": ("gh + ghk", "gk + ghk"), "v2": ("bh + bhk", "bk + bhk")},
    # These governors never read their power reference, `pref0`. HYGOV's integrator also lacks its r·Tr.
    "IEEEG1": {"vs": ("tm012", "tm012 - tm0 + pref0")},
    "HYGOV": _HYGOV,
    "HYGOVDB": _HYGOV,
    "HYGOV4": {"pref": ("q0", "(pref0 / (At * Hdam) + qNL)")},
    # These exciters read the terminal voltage before its transducer's lag, TR.
    "ESDC1A": _DC_TRANSDUCER,
    "ESDC2A": _DC_TRANSDUCER,
    "EXAC1": _AC_TRANSDUCER,
    "EXAC2": _AC_TRANSDUCER,
}
"""By model and variable: a term of its equation, and what takes its place."""
_INITIAL_VALUES = {
    "EXAC2": {"vref": ("VFE * KL", "VFE * KH")},
    # A line that starts out of service would have no admittance when it is closed.
    "Line": {"yhk": ("u/", "1/")},
}
"""The same, for the expression of a variable's initial value."""
_REGULATOR_LIMITS = {"ESDC1A": ("VRL", "VRU"), "EXAC2": ("VAMIN", "VAMAX")}
"""The lower and upper limits of these exciters' regulators. ANDES keeps those of the model that each derives from."""


def corrected(model: Any) -> Any:
    """The ANDES model with its equations corrected, from which code can be generated."""
    for expression, table in ("e_str", _CORRECTIONS), ("v_str", _INITIAL_VALUES):
        for name, (term, replacement) in table.get(model.class_name, {}).items():
            variable = getattr(model, name)
            if (text := getattr(variable, expression)).count(term) != 1:
                raise RuntimeError(f"the equation of {model.class_name}.{name} is not that of ANDES 2.0")
            setattr(variable, expression, text.replace(term, replacement))
    return model


def correct_limits(system: Any) -> None:
    """Gives regulators their own limits. These are no part of the generated code, so each system needs this."""
    for name, limits in _REGULATOR_LIMITS.items():
        model = system.models[name]
        model.LA_lim.lower, model.LA_lim.upper = (getattr(model, limit) for limit in limits)


def code_name(model_name: str) -> str:
    """A name for the model's generated code that changes with its corrections."""
    corrections = _CORRECTIONS.get(model_name), _INITIAL_VALUES.get(model_name)
    return (
        f"{model_name}_{hashlib.sha256(repr(corrections).encode()).hexdigest()[:8]}" if any(corrections) else model_name
    )
