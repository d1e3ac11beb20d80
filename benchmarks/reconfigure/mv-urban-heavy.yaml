# For the training of `make reconfigure-model`: a grid at its limits, on which the loops overlap.
grid: simbench:1-MV-urban--2-sw
time: {start: 2016-01-01, duration: 360d, step: 5h}
devices:
  - {target: load, scaling: 4}
