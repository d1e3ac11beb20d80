# The rural feeder's summer week on a network that loses a fifth of all messages, splits, and sees an agent crash.
version: 1
name: lossy-network
seed: 7
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-08 00:00, duration: 7d}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: clouds, rate: 6/d, duration: {uniform: [15min, 1h]}, depth: 0.7}
  - {kind: partition, index: 2, at: 40h, duration: 6h}
  - {kind: crash, index: 1, at: 4d, duration: 3h}

controller: {kind: objectnet, agents: 3}
network: {loss: 0.2, delay: 80ms, jitter: 40ms, burst: 10min, copies: 1}
