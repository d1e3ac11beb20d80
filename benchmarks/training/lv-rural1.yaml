# One of the grids that the shipped model is trained on.
seed: 1
grid: simbench:1-LV-rural1--2-sw
disturbances:
  - {kind: load_noise, sigma: 0.05, tau: 1h}
  - {kind: clouds, rate: 2/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.2, 0.8]}}
  - {kind: outage, target: line, rate: 2/y, duration: 4h}
