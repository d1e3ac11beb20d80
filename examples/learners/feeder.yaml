# One day on a rural feeder whose PV overloads its transformer. `ppo.py` trains on other days, and is tested on this one.
version: 1
seed: 7
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-08 00:00, duration: 1d, step: 15min}
disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: 0.7}
controller: {period: 15min}
