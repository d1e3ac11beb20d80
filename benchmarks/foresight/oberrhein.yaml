# pandapower's Oberrhein grid, with 37 MW of nominal load. It is kept out of training.
# Shares of that load: PV 100 % (its own 22 MW, and 15 MW more), two-hour batteries 25 %, heat pumps 10 %, chargers 15 %.
# A heat pump stands for a district, and a charger for a depot.
grid: pandapower:mv_oberrhein
time: {start: 2016-01-25, duration: 7d}
add:
  - {kind: pv, share: 0.2, p_mw: 0.5, seed: 1}
  - {kind: battery, share: 0.1, p_mw: 0.6, seed: 1}
  - {kind: heat_pump, share: 0.2, p_mw: 0.125, seed: 2}
  - {kind: charger, share: 0.1, p_mw: 0.37, cars: {probability: 0.9, energy_kwh: [185, 740]}, seed: 3}
devices:
  - {target: sgen, scaling: 1, profile: PV3}
  - {target: load, profile: mv_urban}
  - {target: trafo, tap_pos: 0}   # as in pandapower's own case of high generation
