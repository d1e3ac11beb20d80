# Two summer days on the European low-voltage test feeder, phase by phase, with single-phase PV and batteries.
version: 1
name: european-lv
seed: 4
grid: pandapower:ieee_european_lv_asymmetric
phases: 3
time: {start: 2016-06-06 00:00, duration: 2d}

add:
  - {kind: pv, share: 0.6, p_mw: 0.0046, phase: random}
  - {kind: battery, share: 0.3, p_mw: 0.003, e_mwh: 0.007, phase: random}

devices:
  - {target: load, profile: H0-A}

disturbances:
  - {kind: load_noise, sigma: 0.3, tau: 30min}
  - {kind: clouds, rate: 4/d, duration: 30min}

objective: {vm_pu: [0.9, 1.1], max_unbalance_percent: 2}

controller: {kind: local}
