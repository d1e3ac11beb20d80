# The grid on which the shipped repository is filled. shipped.yaml varies the last four disturbances.
seed: 1
grid: simbench:1-LV-rural1--2-sw
time: {duration: 3d}
disturbances:
  - {kind: load_noise, sigma: 0.05, tau: 1h}
  - {kind: clouds, rate: 2/d, duration: {uniform: [15min, 1h]}, depth: {uniform: [0.2, 0.8]}}
  - {kind: degrade, target: storage, capacity: 1, efficiency: 0.95, reported: true}
  - {kind: degrade, target: line, impedance: 1, reported: true}
  - {kind: switch, index: 4, closed: true}
  - {kind: tariff, import_eur_per_kwh: 0.3}
controller: {kind: objectnet, agents: 1}
