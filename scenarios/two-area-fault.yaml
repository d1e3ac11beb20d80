# Kundur's two areas after a short circuit on their tie. It needs the `dynamics` extra; try: --against avr,pss
version: 1
name: two-area-fault
grid: andes:kundur
time: {duration: 10s, step: 20ms}

disturbances:
  - {kind: short_circuit, index: 8, at: 1s, duration: 100ms}

controller: {kind: dhp}                  # one agent a generator

expect: {dynamics.synchronism_lost: {max: 0}}
