# A winter week on a suburban low-voltage feeder, with cars arriving each evening and spiking prices.
version: 1
name: ev-evenings
seed: 3
grid: simbench:1-LV-semiurb4--2-sw
time: {start: 2016-01-25 00:00, duration: 7d}

disturbances:
  - {kind: load_noise, sigma: 0.2, tau: 30min, correlation: 0.3}
  - {kind: ev_charging, rate: 0.7/d, between: ["16:00", "20:00"], power_kw: 11, energy_kwh: {uniform: [8, 40]}}
  - {kind: price_spike, rate: 3/w, duration: {uniform: [1h, 3h]}, scale: {uniform: [2, 4]}}
  - {kind: voltage_sag, at: 4d 18h, duration: 45min, depth: 0.06}

controller: {kind: objectnet}
