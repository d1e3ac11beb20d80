"""gridloop's grid and agents in a mosaik script, between a weather file, a PV model and a CSV writer."""

import mosaik

START = "2016-08-13 11:00:00"
SIMULATORS = {
    "GridLoop": {"python": "cosim.coupling.simulator:GridLoop"},
    "CSV": {"python": "mosaik_csv:CSV"},
    "PV": {"python": "mosaik_components.pv.pvsimulator:PVSimulator"},
    "Writer": {"python": "mosaik_csv_writer:CSVWriter"},
}

with mosaik.World(SIMULATORS) as world:
    gridloop = world.start("GridLoop", scenario="feeder.yaml", out="runs/script")
    elements = gridloop.Grid().children_dict
    weather = world.start("CSV", sim_start=START, datafile="weather.csv").Data()
    roof = world.start("PV", start_date=START, step_size=900).PV(latitude=53.6, area=120, efficiency=0.2, el_tilt=32)
    writer = world.start("Writer", start_date=START, output_file="voltage.csv").CSVWriter()

    world.connect(weather, roof, ("DNI", "DNI[W/m2]"))
    world.connect(roof, elements["sgen.3"], ("P[MW]", "p_available_mw"))
    world.connect(elements["bus.4"], writer, "vm_pu")
    world.run(until=gridloop.until())
