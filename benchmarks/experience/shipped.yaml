# The recipe of the shipped repository. Its days are in neither test nor validation weeks.
version: 1
scenario: feeder.yaml
sample:
  method: sobol
  count: 64
  ranges:
    time.start: {choice: [2016-01-18, 2016-02-15, 2016-03-14, 2016-04-11, 2016-05-23, 2016-06-06, 2016-07-18, 2016-10-10]}
    disturbances.2.capacity: [0.2, 1]
    disturbances.2.efficiency: [0.55, 0.95]
    disturbances.3.impedance: {log: [0.9, 3.5]}
    disturbances.4.closed: {choice: [true, true, true, false]}
    disturbances.5.import_eur_per_kwh:
      choice:
        - 0.15
        - 0.35
        - {"06:00": 0.30, "17:00": 0.40, "21:00": 0.30, "22:00": 0.20}
        - {"07:00": 0.33, "20:00": 0.24}
        - {"06:00": 0.45, "11:00": 0.25, "15:00": 0.60, "21:00": 0.35}
        - {"05:00": 0.16, "10:00": 0.02, "16:00": 0.30, "23:00": 0.08}
    disturbances.5.export_eur_per_kwh: [-0.02, 0.16]
vary:
  controller.kind: [objectnet, balance]
