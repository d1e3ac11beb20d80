# For the training of `make reconfigure-model`. No figure of the benchmark is measured on this grid.
grid: pandapower:create_cigre_network_mv
time: {duration: 1d, step: 1h}
devices:
  - {target: load, scaling: 0.7}
controller: {kind: reconfigure, params: {lines: all}}
