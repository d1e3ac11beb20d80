# A cloudy hour in steps of 1 s, in which a feeder with slow batteries follows a schedule and a redispatch order.
version: 1
name: substation-schedule
seed: 3
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-09 11:30, duration: 1h, step: 1s}

objective:
  schedule_mw: {"11:00": -0.08, "12:00": -0.1, "14:00": free}   # negative is export
  deviation_eur_per_kwh: 1

disturbances:
  - {kind: redispatch, p_mw: -0.03, at: 40min, duration: 10min, notice: 10min}
  - {kind: clouds, rate: 15/h, duration: {uniform: [30s, 3min]}, depth: 0.5, crossing: 30s}
  - {kind: load_noise, sigma: 0.1, tau: 2min}
  - {kind: actuator, fault: lag, target: storage, tau: 8s}

controller: {kind: tracking}
