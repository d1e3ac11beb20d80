# Half a minute in real time with an emulated PLC and battery: gridloop hil run lab-bench --arm
version: 1
name: lab-bench
seed: 7
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-13 12:00, duration: 30min, step: 6s}
realtime: {speed: 60}

disturbances:
  - {kind: load_noise, sigma: 0.1, tau: 5min}
  - {kind: clouds, at: 10min, duration: 8min, depth: 0.8}

controller: {kind: balance}

# For a real device, take out `emulate` and give its address.
hardware:
  - name: plc
    protocol: modbus
    listen: 127.0.0.1:5020
    emulate: true
    points:
      - {send: bus.5.vm_pu, register: 0, type: float32}
      - {send: heartbeat, register: 2, type: uint16}
      - {command: sgen.7.q_mvar, register: 100, type: float32, order: CDAB, scale: 0.001}
      - {command: estop, register: 0, table: coil}
  - name: battery
    protocol: sunspec
    connect: 127.0.0.1:5021
    emulate: true
    element: storage.0
    power_scale: 4
    measure: [p_mw]   # Its own charge moves by the wall clock, so at this speed the model keeps the account.
