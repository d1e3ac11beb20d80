# A summer week on a rural low-voltage feeder whose PV overloads its transformer, under three ObjectNet agents.
version: 1
name: rural-feeder
seed: 7
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-08 00:00, duration: 7d, step: 15min, zone: Europe/Berlin}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: 0.7}

controller: {kind: objectnet, agents: 3, transport: zmq}
