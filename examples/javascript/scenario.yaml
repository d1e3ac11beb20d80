# A day under one agent in JavaScript. Start mosquitto and agent.js first, or within two minutes.
grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-13, duration: 1d}
controller: {kind: "javascript:Droop", agents: 1, transport: mqtt, broker: "localhost:1883", nodes: any}
