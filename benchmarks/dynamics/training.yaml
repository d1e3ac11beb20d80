# The faults that the shipped generator controllers are made on. Each episode draws one with its own seed.
version: 1
grid: andes:kundur
time: {duration: 6s, step: 20ms}
dynamics: {solver_step: 10ms}

disturbances:
  - {kind: short_circuit, index: [6, 7, 8, 9], at: 40ms, duration: {uniform: [80ms, 120ms]}}
