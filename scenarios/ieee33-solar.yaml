# Baran and Wu's bare 33-bus feeder, made into a study with profiles, PV and batteries, under the central rule.
version: 1
name: ieee33-solar
seed: 5
grid: pandapower:case33bw
time: {start: 2016-06-13 00:00, duration: 7d}

add:
  - {kind: pv, share: 0.5, p_mw: 0.6, profile: PV3, seed: 1}
  - {kind: battery, share: 0.25, p_mw: 0.2, e_mwh: 0.6, seed: 1}
  - {kind: charger, buses: [17, 32], p_mw: 0.05}
devices:
  - {target: load, index: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], profile: lv_semiurb4}
  - {target: load, index: [17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31], profile: G0-A}

disturbances:
  - {kind: load_noise, sigma: 0.1}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.4, 0.9]}, crossing: 10min}

controller: {kind: balance}
objective: {vm_pu: [0.95, 1.05]}
