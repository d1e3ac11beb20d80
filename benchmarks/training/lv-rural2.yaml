# One of the grids that the shipped model is trained on: heat pumps and cars that overload it, taps, and dimming.
seed: 1
grid: simbench:1-LV-rural2--2-sw
add:
  - {kind: pv, share: 0.2, p_mw: 0.012}
  - {kind: heat_pump, share: 0.2, p_mw: 0.005, seed: 1}
  - {kind: charger, share: 0.15, p_mw: 0.011, cars: true, seed: 2}
devices:
  - {target: trafo, controllable: true}
disturbances:
  - {kind: load_noise, sigma: 0.05, tau: 1h}
  - {kind: clouds, rate: 2/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.2, 0.8]}}
  - {kind: dimming, rate: 1/w, duration: 2h}
