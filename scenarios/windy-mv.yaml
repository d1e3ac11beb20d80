# A windy week on a rural medium-voltage grid, with moving clouds, a line fault, and faulty sensors and batteries.
version: 1
name: windy-mv
seed: 11
grid: simbench:1-MV-rural--2-sw
time: {start: 2016-05-16 00:00, duration: 7d}

disturbances:
  - {kind: load_noise, sigma: 0.1, correlation: 0.5}
  - {kind: wind, sigma: 0.15, tau: 1h}
  - {kind: clouds, rate: 8/d, duration: {exponential: 30min}, crossing: 20min, direction_degree: {uniform: [200, 320]}}
  # A line fails, and half an hour later an open loop is closed to supply the buses behind it.
  - {kind: outage, target: line, index: 3, at: 2d 9h, duration: 6h}
  - {kind: switch, index: 201, at: 2d 9h 30min, duration: 5h 30min}
  - {kind: sensor, fault: noise, target: bus, sigma: 0.003}
  - {kind: actuator, fault: stuck, target: storage, index: [0, 1, 2], at: 4d, duration: 12h}

controller: {kind: objectnet, agents: 4}
