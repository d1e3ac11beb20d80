# One of the grids that the shipped diagnoser is trained on.
grid: simbench:1-LV-urban6--2-sw
controller: balance
disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.3, 0.9]}}
  - {kind: ev_charging, index: [0, 1, 2], rate: 1/d, duration: {uniform: [4h, 14h]}}
