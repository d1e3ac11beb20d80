# One of the grids that the shipped diagnoser is trained on.
grid: pandapower:case33bw
controller: local
add:
  - {kind: pv, share: 0.5, p_mw: 0.7, profile: PV3, seed: 1}
  - {kind: battery, share: 0.25, p_mw: 0.2, e_mwh: 0.6, seed: 1}
devices:
  - {target: load, profile: lv_semiurb4}
disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.3, 0.9]}}
