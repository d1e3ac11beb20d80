# CIGRE's low-voltage benchmark, with 687 kW of nominal load. It is kept out of training.
# Shares of that load: PV 100 %, two-hour batteries 25 %, heat pumps 10 %, chargers 15 %.
grid: pandapower:create_cigre_network_lv
time: {start: 2016-01-25, duration: 7d}
add:
  - {kind: pv, share: 1, p_mw: 0.045}
  - {kind: battery, share: 0.55, p_mw: 0.022, seed: 1}
  - {kind: heat_pump, share: 1, p_mw: 0.005}
  - {kind: charger, share: 0.6, p_mw: 0.011, cars: true, seed: 2}
devices:
  - {target: load, index: [0, 1, 2, 3, 4, 5], profile: lv_semiurb4}
  - {target: load, index: [6, 7, 8, 9, 10, 11, 12, 13, 14], profile: G0-A}
