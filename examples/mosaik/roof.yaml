# Two published simulators: mosaik-csv reads the weather, and mosaik-pv makes a roof's power of it.
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-13 11:00, duration: 2h}
controller: balance

simulators:
  - name: weather
    command: "%(python)s -m mosaik_csv %(addr)s"
    params: {sim_start: "%(start)s", datafile: weather.csv}
  - name: roof
    python: mosaik_components.pv.pvsimulator:PVSimulator
    params: {start_date: "%(start)s", step_size: 900}
    entity: {latitude: 53.6, area: 120, efficiency: 0.2, el_tilt: 32, az_tilt: 0}
    inputs: [{attribute: "DNI[W/m2]", from: weather.DNI}]
    outputs: [{attribute: "P[MW]", to: sgen.3.p_available_mw}]
