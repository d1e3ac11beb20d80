# For the training of `make reconfigure-model`. No figure of the benchmark is measured on this grid.
grid: simbench:1-MV-semiurb--2-sw
time: {start: 2016-01-01, duration: 360d, step: 5h}
