# A month in which batteries fade, a tariff comes unannounced, a switch opens and lines age, under agents with experience.
version: 1
name: changing-month
seed: 3
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-04-04 00:00, duration: 30d}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: 0.7}
  - {kind: sensor, fault: noise, target: bus, sigma: 0.003}
  - {kind: sensor, fault: noise, target: storage, quantity: p_mw, sigma: 0.02, relative: true}
  - {kind: sensor, fault: noise, target: line, quantity: pl_mw, sigma: 0.02, relative: true}
  # No controller is told of any of these.
  - {kind: degrade, target: storage, index: [0, 1, 2], capacity: 0.4, at: 3d 10h}
  - kind: tariff
    import_eur_per_kwh: {"06:00": 0.34, "09:00": 0.15, "14:00": 0.22, "17:00": 0.48, "22:00": 0.34}
    at: 9d
    reported: false
  - {kind: switch, index: 0, at: 14d 9h, duration: 8h, reported: false}
  - {kind: degrade, target: storage, efficiency: 0.75, at: 18d 15h}
  - {kind: degrade, target: line, impedance: 3, at: 24d 6h}

controller: {kind: experience, agents: 3}
objective: {vm_pu: [0.95, 1.05]}
