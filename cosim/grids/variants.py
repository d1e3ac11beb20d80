"""The networks that pandapower makes only with arguments. A scenario names one as `pandapower:FUNCTION-VARIANT`."""

_DICKERT_FEEDERS = (
    ("short", "cable", "single"),
    ("short", "cable", "multiple"),
    *((length, lines, "multiple") for length in ("middle", "long") for lines in ("cable", "C&OHL")),
)
VARIANTS: dict[str, dict[str, dict[str, object]]] = {
    "create_cigre_network_mv": {der: {"with_der": der} for der in ("pv_wind", "all")},
    "mv_oberrhein": {"generation": {"scenario": "generation"}, "substations": {"include_substations": True}},
    "lv_schutterwald": {"heat_pumps": {"include_heat_pumps": True}},
    "create_synthetic_voltage_control_lv_network": {
        name: {"network_class": name} for name in ("rural_1", "rural_2", "village_1", "village_2", "suburb_1")
    },
    "create_dickert_lv_network": {
        f"{length}_{'cable' if lines == 'cable' else 'mixed'}_{customers}_{case}": {
            "feeders_range": length,
            "linetype": lines,
            "customer": customers,
            "case": case,
        }
        for length, lines, customers in _DICKERT_FEEDERS
        for case in ("good", "average", "worse")
    },
}
"""For each function, the keyword arguments of each variant."""
