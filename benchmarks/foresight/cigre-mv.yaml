# CIGRE's medium-voltage benchmark, with 45 MW of nominal load. It is kept out of training.
# Shares of that load: PV 100 %, two-hour batteries 25 %, heat pumps 10 %, chargers 15 %.
# Buses 1 and 12 stand for the substation's other feeders. A heat pump stands for a district, and a charger for a depot.
grid: pandapower:create_cigre_network_mv
time: {start: 2016-01-25, duration: 7d}
add:
  - {kind: pv, buses: [1, 12], p_mw: 18}
  - {kind: pv, buses: [3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14], p_mw: 0.8}
  - {kind: battery, buses: [1, 12], p_mw: 4.5}
  - {kind: battery, buses: [3, 5, 8, 10, 14], p_mw: 0.45}
  - {kind: heat_pump, buses: [1, 12], p_mw: 2}
  - {kind: heat_pump, buses: [4, 6, 8, 11, 14], p_mw: 0.1}
  - {kind: charger, buses: [1, 12], p_mw: 3, cars: {probability: 0.9, energy_kwh: [1500, 6000]}}
  - {kind: charger, buses: [3, 5, 9, 10, 13], p_mw: 0.15, cars: {probability: 0.9, energy_kwh: [75, 300]}}
devices:
  - {target: load, index: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], profile: mv_semiurb}
  - {target: load, index: [10, 11, 12, 13, 14, 15, 16, 17], profile: mv_comm}
