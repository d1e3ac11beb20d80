"""What `gridloop list` prints: each name that a scenario may use, with what it is.

The names are written out, because importing the libraries that hold them takes seconds. A test compares the two.
"""

from itertools import product

from cosim.grids.variants import VARIANTS

_SIMBENCH = {
    "LV-rural1-": "rural low voltage, the smallest",
    "LV-rural2-": "rural low voltage",
    "LV-rural3-": "rural low voltage",
    "LV-semiurb4-": "semi-urban low voltage",
    "LV-semiurb5-": "semi-urban low voltage",
    "LV-urban6-": "urban low voltage",
    "MV-rural-": "rural medium voltage",
    "MV-semiurb-": "semi-urban medium voltage",
    "MV-urban-": "urban medium voltage",
    "MV-comm-": "commercial medium voltage",
    "HV-mixed-": "rural and urban high voltage",
    "HV-urban-": "urban high voltage",
    "EHV-mixed-": "German extra-high voltage",
}
_SUBNETS = {
    "MV-rural-": ("MVLV-rural", "1.108", "2.107", "4.101"),
    "MV-semiurb-": ("MVLV-semiurb", "3.202", "4.201", "5.220"),
    "MV-urban-": ("MVLV-urban", "5.303", "6.305", "6.309"),
    "MV-comm-": ("MVLV-comm", "3.403", "4.416", "5.401"),
    "HV-mixed-": ("HVMV-mixed", "1.105", "2.102", "4.101"),
    "HV-urban-": ("HVMV-urban", "2.203", "3.201", "4.201"),
    "EHV-mixed-": ("EHVHV-mixed", "1", "2"),
}
"""For a SimBench grid: the code of its combinations with the level below, and the grids of that level."""
_SIMBENCH_SCENARIOS = ("today", "near future", "far future")

_KERBER = {
    "landnetz_freileitung": "rural overhead-line",
    "landnetz_kabel": "rural cable",
    "dorfnetz": "village",
    "vorstadtnetz": "suburban",
}
_PANDAPOWER = {
    "example_simple": "7 buses that show the basic elements",
    "example_multivoltage": "380 kV to 0.4 kV, with most kinds of element",
    "simple_four_bus_system": "low voltage, 4 buses, with two loads and two inverters",
    "panda_four_load_branch": "a low-voltage feeder with four loads",
    "four_loads_with_branches_out": "the same, with a house connection for each load",
    "simple_mv_open_ring_net": "an open ring at 20 kV",
    "create_cigre_network_lv": "CIGRE's low-voltage benchmark",
    "create_cigre_network_mv": "CIGRE's medium-voltage benchmark",
    "create_cigre_network_hv": "CIGRE's high-voltage benchmark",
    "mv_oberrhein": "20 kV, with two substations, at high load",
    "lv_schutterwald": "a town's low voltage, with 14 transformers",
    "create_dickert_lv_network": "Dickert's low-voltage benchmark",
    "create_synthetic_voltage_control_lv_network": "Lindner's low-voltage grid with PV, for voltage control",
    "ieee_european_lv_asymmetric": "IEEE's unbalanced European low-voltage feeder, which the balanced model refuses",
    **{
        f"create_kerber_{name}{number}": f"Kerber's typical {_KERBER[name]} low-voltage grid"
        for name, number in [*product(("landnetz_freileitung", "landnetz_kabel"), ("_1", "_2")), ("dorfnetz", "")]
    },
    **{f"create_kerber_vorstadtnetz_kabel_{n}": "Kerber's typical suburban low-voltage grid" for n in (1, 2)},
    **{
        f"kb_extrem_{name}{trafo}{number}": f"Kerber's {kind} low-voltage grid with extreme lines"
        + " and transformer load" * bool(trafo)
        for (name, kind), trafo in product(_KERBER.items(), ("", "_trafo"))
        for number in (("_1", "_2") if name == "vorstadtnetz" else ("",))
    },
    "case33bw": "Baran and Wu's radial feeder at 12.66 kV, 33 buses",
    "case4gs": "Grainger and Stevenson's transmission example, 4 buses",
    "case5": "the PJM transmission example, 5 buses",
    "case6ww": "Wood and Wollenberg's transmission example, 6 buses",
    "case9": "the WSCC transmission system, 9 buses",
    "case11_iwamoto": "Iwamoto's ill-conditioned system, 11 buses",
    "case24_ieee_rts": "the IEEE reliability test system, 24 buses",
    "case30": "Alsac and Stott's form of the IEEE 30-bus system",
    "case_ieee30": "the IEEE transmission test system with 30 buses",
    "case39": "the New England transmission system, 39 buses",
    **{f"case{n}": f"the IEEE transmission test system with {n} buses" for n in (14, 57, 118, 145, 300)},
    "case_illinois200": "a synthetic transmission grid of Illinois, 200 buses",
    **{f"case{n}pegase": f"European transmission (PEGASE), {n:,} buses" for n in (89, 1354, 2869, 9241)},
    **{f"case{n}rte": f"French transmission (RTE), {n:,} buses" for n in (1888, 2848, 6470, 6495, 6515)},
    "case3120sp": "Polish transmission at a summer morning's peak, 3,120 buses",
    "GBnetwork": "Great Britain's transmission grid",
    "GBreducednetwork": "Great Britain's transmission grid, reduced to 29 buses",
    "iceland": "Iceland's transmission grid",
}
_ANDES = {
    "kundur": "dynamic: Kundur's two areas with four machines",
    "ieee14": "dynamic: the IEEE 14-bus system with five machines",
}


def grids() -> dict[str, str]:
    """The values of `grid` that need no file."""
    simbench = dict(_SIMBENCH)
    for upper, (code, *subnets) in _SUBNETS.items():
        simbench |= {f"{code}-{subnet}": f"{_SIMBENCH[upper]}, with one grid below it" for subnet in subnets}
        simbench[f"{code}-all"] = f"{_SIMBENCH[upper]}, with all grids one level below"
    only_with_switches = {"EHVHVMVLV-mixed-all": "all four voltage levels", "complete_data-mixed-all": "all data"}
    simbench |= only_with_switches
    listed = {
        f"simbench:1-{code}-{number}-{switches}": f"{what}; {when}" + "; no closed switches" * (switches == "no_sw")
        for (code, what), (number, when), switches in product(
            simbench.items(), enumerate(_SIMBENCH_SCENARIOS), ("sw", "no_sw")
        )
        if switches == "sw" or code not in only_with_switches
    }
    for function, what in _PANDAPOWER.items():
        listed[f"pandapower:{function}"] = what
        for variant, arguments in VARIANTS.get(function, {}).items():
            given = ", ".join(f"{key}={value}" for key, value in arguments.items())
            listed[f"pandapower:{function}-{variant}"] = f"{what.split(',')[0]}; {given}"
    return listed | {f"andes:{name}": what for name, what in _ANDES.items()}


_CUSTOMERS = {
    "H0": ("ABCGHL", "a household"),
    "G0": ("AM", "general commerce"),
    "G1": ("ABC", "a business open on weekdays from 8 to 18 h"),
    "G2": ("A", "a business with its demand in the evening"),
    "G3": ("AHM", "a business that runs day and night"),
    "G4": ("ABHM", "a shop"),
    "G5": ("A", "a bakery"),
    "G6": ("A", "a business with its demand at weekends"),
    "L0": ("A", "a farm"),
    "L1": ("A", "a dairy farm"),
    "L2": ("AM", "a farm without dairy"),
    "BL": ("H", "a large customer with a steady base load"),
    "WB": ("H", "a large customer"),
}
_CHARGING = {
    "HLS": ("at home", "A_3.7", "B_3.7", "C_3.7", "A_11.0", "B_11.0", "A_22.0"),
    "APLS": ("at work", "A_3.7", "B_3.7", "A_11.0", "B_11.0", "A_22.0", "A_50.0"),
}
_HEATING = {
    "Air_Alternative": "an air-source heat pump, bivalent alternative",
    "Air_Parallel": "an air-source heat pump, bivalent parallel",
    "Air_Semi-Parallel": "an air-source heat pump, bivalent partly parallel",
    "Soil_Alternative": "a ground-source heat pump, bivalent alternative",
}
_GENERATION = {"PV": (8, "photovoltaics"), "WP": (12, "wind power"), "BM": (5, "biomass"), "Hydro": (3, "hydropower")}
_WHOLE_GRIDS = {
    "low": "lv_rural1 lv_rural2 lv_rural3 lv_semiurb4 lv_semiurb5 lv_urban6",
    "medium": "mv_rural mv_semiurb mv_urban mv_comm mv_add1 mv_add2",
    "high": "hv_urban",
}


def profiles() -> dict[str, str]:
    """The values of `profile` under `add` and `devices`. Each description starts with the table that it is for."""
    listed = {"none": "load, sgen: constant power"}
    for kind, (count, what) in _GENERATION.items():
        listed |= {f"{kind}{number}": f"sgen: {what}" for number in range(1, count + 1)}
    for kind, (letters, what) in _CUSTOMERS.items():
        listed |= {f"{kind}-{letter}": f"load: {what}" for letter in letters}
    for kind, (where, *points) in _CHARGING.items():
        listed |= {f"{kind}_{point}": f"load: a car that charges {where} with {point[2:]} kW" for point in points}
    listed |= {f"APLS_{size}": "load: many cars that charge at work" for size in ("0.033", "0.1014", "0.5202")}
    listed |= {f"{kind}_{site}": f"load: {what}" for (kind, what), site in product(_HEATING.items(), (1, 2))}
    for level, names in _WHOLE_GRIDS.items():
        listed |= dict.fromkeys(names.split(), f"load, sgen: the sum of a {level}-voltage grid")
    listed["hv_mixed"] = "sgen: the sum of a high-voltage grid"
    listed |= {f"hv_mixed{number}": "load: the sum of a high-voltage grid" for number in (1, 2, 3)}
    nodes = [*(f"HS{number}" for number in range(28)), "HSexp0", "HSexp1"]
    return listed | dict.fromkeys(nodes, "load: a high-voltage grid, as the transmission grid sees it")


def controllers() -> dict[str, str]:
    """The built-in values of `controller.kind`."""
    return {
        "none": "every device keeps the grid's own set-point",
        "local": "each device follows its local rule",
        "balance": "central: batteries balance the feeder, and the safety step holds the limits",
        "admm": "the optimal power flow by ADMM, with agents that know only their own area",
        "consensus": "distributed voltage control by consensus between neighbouring areas",
        "opf": "the optimal power flow of each step",
        "mpc": "model predictive control over the forecast",
        "tracking": "a plan every 15 minutes, followed at the substation in each control period",
        "oracle": "the optimum with the true future known, as a reference for the others",
        "objectnet": "distributed ObjectNet agents, then the safety step",
        "neural_mpc": "the agents' plan, refined online through the model",
        "experience": "agents that notice a change of plant or tariff, and choose their controller by context",
        "policy": "your own learner's exported network, given as `model`",
        "reconfigure": "central: switches a feeder to restore supply, relieve limits and cut losses",
        "avr": "dynamic grid: the machines' own voltage regulators and governors alone",
        "pss": "dynamic grid: a conventional power system stabiliser",
        "dhp": "dynamic grid: an adaptive critic (dual heuristic programming)",
        "ctrnn": "dynamic grid: an evolved continuous-time recurrent network",
    }


def disturbances() -> dict[str, str]:
    """The built-in values of a disturbance's `kind`."""
    return {
        "load_noise": "loads vary at random around their profiles",
        "clouds": "clouds reduce the available PV power",
        "wind": "the wind speed varies at random around its profile",
        "learned": "loads, PV or the temperature vary as in your own data",
        "outage": "an element is out of service",
        "short_circuit": "a three-phase fault on a dynamic grid",
        "switch": "a switch changes its position, and returns afterwards",
        "degrade": "a battery or a line differs from the grid's data",
        "step": "a step change in the power of a load, an inverter or a generator",
        "ev_charging": "cars arrive at loads, and charge",
        "dimming": "a hard cap on each charger and heat pump",
        "price_spike": "the price jumps, and no forecast shows it",
        "tariff": "other prices come into force",
        "redispatch": "an order for the power at the substation",
        "voltage_sag": "the upstream voltage drops",
        "sensor": "a measurement that controllers receive is wrong",
        "actuator": "a device does not follow its set-point",
        "partition": "some agents cannot reach the others",
        "crash": "an agent is down",
    }


def protocols() -> dict[str, str]:
    """The built-in values of a hardware device's `protocol`. One whose extra is missing has the install command."""
    from hil.drivers import PROTOCOLS, missing_extra

    described = {
        "modbus": "Modbus registers and coils, over TCP or RTU, as a client or a server",
        "sunspec": "a SunSpec inverter, battery or meter, real or emulated",
        "mqtt": "your own topics on an MQTT broker",
        "udp": "packed numbers in UDP datagrams",
        "iec104": "IEC 60870-5-104, as an outstation for a control centre or as a master",
        "dnp3": "DNP3 (IEEE 1815), as an outstation for a control centre or as a master",
        "c37118": "IEEE C37.118.2 synchrophasors, for a phasor data concentrator",
        "opcua": "OPC UA, as a server that is browsed by element names or as a client",
        "ocpp": "a car charger over OCPP 1.6 or 2.0.1, as its central system",
    }
    return {
        name: "; ".join(filter(None, [what, missing_extra(name, PROTOCOLS[name])])) for name, what in described.items()
    }
