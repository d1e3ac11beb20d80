"""Seeded random OpenDSS feeders, and the comparison of gridloop's three-phase power flow with OpenDSS's."""

import random
import runpy
from pathlib import Path
from types import SimpleNamespace

from agents.powerflow.phase_controls import settle
from agents.powerflow.topology import own_topology
from cosim.grids.library import open_grid
from cosim.grids.tables import fold_scaling, grid_of
from cosim.grids.three_phase.network import with_phases

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "opendss" / "Master.dss"
comparison = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "opendss_feeders.py")))


def three_phase(net, seed=0):
    """A network's grid with its phases, and the notes."""
    fold_scaling(net)
    return with_phases(grid_of(net, "grid"), net, seed)


def opened(path):
    net, _ = open_grid(str(path), phases=3)
    return net, three_phase(net)[0]


def solved(net, grid, **topology):
    return settle(grid, own_topology(grid) | topology, comparison.own_point(net, grid))


def random_feeder(seed):
    """A script with laterals, four-wire and split-phase services, all load models, regulators and capacitors."""
    draw = random.Random(seed)
    u, pick = draw.uniform, draw.choice
    lines = [
        f"Redirect {EXAMPLE.with_name('Wires.dss')}",
        "New LineGeometry.four_wire nconds=4 nphases=4",
        *(f"~ cond={k} wire=main x={k} h=25 units=ft" for k in (1, 2, 3, 4)),
        f"New Transformer.station buses=[sourcebus s] conns=[{pick(['delta', 'wye'])} wye] kvs=[69 12.47]"
        " kvas=[9000 9000] xhl=8 %imag=0.5 %noloadloss=0.1",
    ]
    settings = [
        f"r={u(0, 3)} x={u(0, 5)}",
        f"ldc_z={u(0, 4)}",
        f"r=4 x=6 vlimit={u(126, 129)}",
        f"maxtapchange=2 delay={pick([5, 30])}",
    ]
    if seed % 2:
        lines.append("New Transformer.r buses=[s b0] kvs=[12.47 12.47] kvas=[9000 9000] xhl=0.1 wdg=2 tap=0.95")
        lines.append(pick(["", "", "~ conns=[delta delta]\nNew Transformer.earthing buses=[b0 e] conns=[wye delta]"]))
        watched = pick([*settings, "bus=b2"]) + f" ptphase={pick(['max', 'min', 2])}"
        lines.append(
            f"New RegControl.r transformer=r winding=2 vreg={u(119, 124)} band=2 ptratio={104 if lines[-1] else 60}"
        )
        lines.append(f"~ {watched}")
    for k in () if seed % 2 else (1, 2, 3):
        lines += [
            f"New Transformer.r{k} phases=1 buses=[s.{k} b0.{k}] kvs=[7.2 7.2] kvas=[3000 3000] xhl=0.1",
            f"New RegControl.r{k} transformer=r{k} winding=2 vreg={u(119, 126)} band=2 ptratio=60 {pick(settings)}",
        ]

    def model():
        chosen = draw.randint(1, 8)
        extra = {4: f"cvrwatts={u(0.4, 1)} cvrvars={u(1, 3)}", 8: f"zipv=[.3 .3 .41 1.2 -.5 .3 {pick([0, 0.7])}]"}
        return f"pf={u(0.85, 1)} model={chosen} vminpu={u(0.9, 0.99)} vmaxpu={u(1, 1.05)} {extra.get(chosen, '')}"

    buses = {"b0": "123"}
    for k in range(1, 12):
        parent = f"b{k - 1}" if k < 4 else pick(list(buses))
        phases = buses[f"b{k}"] = (
            "123" if k < 4 else "".join(draw.sample(buses[parent], draw.randint(1, len(buses[parent]))))
        )
        at, geometry = ".".join(phases), ("one_phase", "two_phase", "three_phase")[len(phases) - 1]
        lines.append(f"New Line.l{k} bus1={parent}.{at} bus2=b{k}.{at} geometry={geometry} length={u(0.3, 2)} units=mi")
        lines += [f"New Load.w{k}{x} bus1=b{k}.{x} phases=1 kv=7.2 kw={u(20, 250)} {model()}" for x in phases]
        if len(phases) > 1:
            count = pick([1, 3]) if len(phases) == 3 else 1
            lines.append(f"New Load.d{k} bus1=b{k}.{at} phases={count} conn=delta kv=12.47 kw={u(50, 200)} {model()}")
    bank = "numsteps=2 states=[0 0]", "numsteps=2 states=[1 0]", "numsteps=2", "conn=delta", "states=[0]"
    leg = buses["b11"][0]
    control = pick(
        [
            "type=kvar onsetting=300 offsetting=-300",
            "type=voltage onsetting=119 offsetting=126",
            "type=current onsetting=1.5 offsetting=0.5",
        ]
    )
    lines += [
        f"New Capacitor.c bus1=b3 kv=12.47 kvar=600 {pick(bank)}",
        f"New CapControl.c capacitor=c element=Line.l3 ptphase=avg ctphase=max {control} delay={pick([1, 60])}",
        "New Reactor.shunt bus1=b2 kv=12.47 kvar=100",
        f"New Transformer.pole phases=1 windings=3 buses=[b11.{leg} p.1.0 p.0.2] kvs=[7.2 .12 .12] kvas=[25 25 25]"
        " xhl=2 xht=2 xlt=1.4",
        f"New Load.leg bus1=p.1 phases=1 kv=.12 kw={u(1, 8)} {model()}",
        f"New Load.range bus1=p.1.2 phases=1 kv=.24 kw={u(1, 8)} {model()}",
        "New Transformer.lv buses=[b1 v.1.2.3.4] conns=[delta wye] kvs=[12.47 .48] kvas=[300 300] xhl=4",
        "New Reactor.earth bus1=v.4 bus2=v.0 phases=1 r=5 x=0",
        "New Line.street bus1=v.1.2.3.4 bus2=w.1.2.3.4 geometry=four_wire length=0.1 units=mi",
        *(f"New Load.n{x} bus1=w.{x}.4 phases=1 kv=.277 kw={u(2, 30)} {model()}" for x in (1, 2, 3)),
        "New Transformer.three windings=3 buses=[b2 t2 t3] conns=[wye wye delta] kvs=[12.47 4.16 .48]"
        " kvas=[500 300 200] xhl=5 xht=6 xlt=4",
        "New Load.star bus1=t2.1.2.3.4 kv=4.16 kw=100 model=2",
        f"New Load.three_wire bus1=t3.1.2 phases=1 conn=delta kv=.48 kw={u(5, 40)} {model()}",
        f"New PVSystem.pv bus1=b10.{buses['b10'][0]} phases=1 kv=7.2 pmpp={u(100, 400)} kva=500"
        f" pf={pick([-0.95, 0.95])}",
        "New PVSystem.roof bus1=w.2.4 phases=1 kv=.277 pmpp=8 kva=10 kvar=-2 vmaxpu=1",
        f"New Generator.engine bus1=b3 conn=delta kv=12.47 kw={u(100, 400)} pf=0.9",
        f"New Storage.battery bus1=b2 kv=12.47 kwrated=200 kva=250 kwhrated=500 %stored=50 pf=0.95"
        f" state={('idling', 'charging', 'discharging')[seed % 3]}",
        "New Line.tie bus1=b0 bus2=b3 switch=yes",
        pick(["Open Line.tie 2", "Disable Line.tie"]),
        f"Set LoadMult={u(0.4, 1.1)}",
        "Set VoltageBases=[69 12.47 4.16 0.48 0.208]",
        "CalcVoltageBases",
    ]
    return "\n".join(
        [f"New Circuit.random basekv=69 pu={u(0.97, 1.03)} angle={u(-30, 30)} mvasc3=800 mvasc1=700", *lines]
    )
