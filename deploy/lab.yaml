# gridloop deploy up lab.yaml
# gridloop run rural-feeder --inventory lab.yaml
version: 1
hosts:
  - {name: hub, ssh: local, roles: [broker, scheduler, worker]}
  - {name: pi-1, ssh: pi@pi-1.lab, dir: ~/gridloop, roles: [agent]}
  - {name: pi-2, ssh: pi@pi-2.lab, dir: ~/gridloop, roles: [agent]}
  - {name: pi-3, ssh: pi@pi-3.lab, dir: ~/gridloop, roles: [agent]}

# Your own controllers, and the packages that they need:
# controllers: [mine.py:SharedBattery]
# packages: [scipy]
