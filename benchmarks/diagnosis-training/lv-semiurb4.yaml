# One of the grids that the shipped diagnoser is trained on.
grid: simbench:1-LV-semiurb4--2-sw
controller: local
disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.3, 0.9]}}
