# A week on a medium-voltage grid with six ties, much wind and two failed lines. Compare it with `--against local`.
version: 1
name: reconfiguration
grid: simbench:1-MV-rural--2-sw
time: {start: 2016-03-07 00:00, duration: 7d}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 1h}
  - {kind: outage, target: line, index: 12, at: 1d 9h, duration: 8h}
  - {kind: outage, target: line, index: 47, at: 4d 17h, duration: 14h}

objective: {switch_eur_per_operation: 2}
controller: {kind: reconfigure}
