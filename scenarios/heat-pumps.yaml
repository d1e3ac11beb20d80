# A frosty week on a rural low-voltage feeder with a heat pump in every house, and a line that fails for a night.
version: 1
name: heat-pumps
seed: 2
grid: simbench:1-LV-rural3--0-sw
time: {start: 2016-01-18 00:00, duration: 7d}

add:
  - {kind: heat_pump, share: 1, p_mw: 0.004}

disturbances:
  - {kind: load_noise, sigma: 0.2, tau: 30min, correlation: 0.3}
  - {kind: outage, target: line, index: 10, at: 4d 22h, duration: 6h}

controller: {kind: balance}
