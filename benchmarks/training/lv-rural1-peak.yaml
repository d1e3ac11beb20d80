# One of the grids that the shipped model is trained on: heat pumps and cars under a peak charge.
seed: 2
grid: simbench:1-LV-rural1--2-sw
add:
  - {kind: heat_pump, share: 0.4, p_mw: 0.005, seed: 1}
  - {kind: charger, share: 0.3, p_mw: 0.011, cars: true, seed: 2}
objective: {peak_eur_per_kw: 2}
disturbances:
  - {kind: load_noise, sigma: 0.05, tau: 1h}
  - {kind: clouds, rate: 2/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.2, 0.8]}}
