# The IEEE 118-bus transmission system for a week, with wind farms and random failures of lines and generators.
version: 1
name: transmission
seed: 2
grid: pandapower:case118
time: {start: 2016-01-25 00:00, duration: 7d, step: 1h}

add:
  - {kind: wind, share: 0.08, p_mw: 80, profile: WP7}
devices:
  - {target: load, profile: mv_urban}
  - {target: gen, profile: mv_urban}     # their schedule follows the load

disturbances:
  - {kind: load_noise, sigma: 0.03, tau: 3h, correlation: 0.6}
  - {kind: wind, sigma: 0.15, tau: 3h}
  - {kind: outage, target: line, rate: 2/y, duration: {lognormal: [8h, 6h]}}
  - {kind: outage, target: gen, rate: 4/y, duration: {exponential: 1d}}

# It dispatches the generators. At the file's fixed set-points (`--against none`), they pass their reactive power limits.
controller: {kind: balance}
