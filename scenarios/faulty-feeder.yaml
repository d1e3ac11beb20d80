# A week on a rural feeder with noisy sensors and six faults that nobody reports, for the diagnoser to find.
version: 1
name: faulty-feeder
seed: 3
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-08 00:00, duration: 7d}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: 0.7}
  - {kind: sensor, fault: noise, target: bus, sigma: 0.003}
  - {kind: sensor, fault: noise, target: load, sigma: 0.02, relative: true}
  - {kind: sensor, fault: noise, target: sgen, sigma: 0.02, relative: true}
  - {kind: sensor, fault: noise, target: sgen, quantity: p_mw, sigma: 0.02, relative: true}
  - {kind: sensor, fault: noise, target: line, sigma: 0.02, relative: true}
  - {kind: sensor, fault: noise, target: ext_grid, sigma: 0.02, relative: true}

  - {kind: sensor, fault: bias, target: bus, index: 5, value: 0.015, at: 34h, duration: 5h}
  - {kind: sensor, fault: stuck, target: load, index: 7, at: 54h, duration: 8h}
  - {kind: outage, target: sgen, index: 2, reported: false, at: 74h, duration: 12h}
  - {kind: outage, target: line, index: 4, reported: false, at: 114h, duration: 2h}
  - {kind: sensor, fault: drift, target: bus, index: 11, value: -0.004, at: 124h, duration: 10h}
  - {kind: degrade, target: line, index: 2, impedance: 5, at: 153h}

controller: {kind: local}
diagnosis: true
