# A summer day on the European low-voltage test feeder, phase by phase, with single-phase PV and batteries.
version: 1
name: european-lv
seed: 4
grid: pandapower:ieee_european_lv_asymmetric
phases: 3
time: {start: 2016-06-27 00:00, duration: 1d}

add:
  - {kind: pv, share: 1, p_mw: 0.0046, phase: random}
  - {kind: pv, share: 0.3, seed: 1, p_mw: 0.0046, phase: a}
  - {kind: battery, share: 0.3, p_mw: 0.003, e_mwh: 0.007, phase: random}

devices:
  - {target: load, profile: H0-A}

disturbances:
  - {kind: load_noise, sigma: 0.3, tau: 30min}
  - {kind: clouds, rate: 4/d, duration: 30min}

objective: {vm_pu: [0.94, 1.08], max_unbalance_percent: 1}

controller: {kind: balance}
