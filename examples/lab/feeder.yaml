# A SCADA master, a charger and an FMU around one feeder. docs/how-to/build-a-lab.md says how to run it.
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-01-11 18:00, duration: 5min, step: 1s}
add:
  - {kind: charger, buses: [5], p_mw: 0.011, cars: {probability: 1, arrival: "17:30", energy_kwh: 30}}
controller: local

simulators:
  - name: cold-store                      # load 7, at bus 1, which line 9 feeds
    fmu: ColdStore.fmu
    params: {rated_power: 20000}
    inputs: [{attribute: voltage, from: bus.1.vm_pu, scale: 400, default: 0}]
    outputs: [{attribute: power, to: load.7.p_mw, scale: 1e-6}]

hardware:
  - name: wallbox
    protocol: ocpp
    listen: 127.0.0.1:9000
    station: CP1
    element: charger.28
    emulate: true                         # remove this line for a real charger
  - name: scada
    protocol: iec104
    listen: 127.0.0.1:2404
    common_address: 1
    points:
      - {send: bus.1.vm_pu, address: 1}
      - {send: load.7.p_mw, address: 2}
      - {send: load.28.p_mw, address: 3}
      - {command: charger.28.p_mw, address: 101, min: 0, max: 0.011}
      - {command: line.9.in_service, address: 102}
