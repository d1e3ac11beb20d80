# One of the grids that the shipped diagnoser is trained on.
grid: pandapower:case30
controller: local
add:
  - {kind: wind, share: 0.15, p_mw: 12, profile: WP7}
devices:
  - {target: load, profile: mv_urban}
  - {target: gen, profile: mv_urban}
disturbances:
  - {kind: load_noise, sigma: 0.05, tau: 3h, correlation: 0.5}
