grid: simbench:1-LV-rural1--2-sw
time: {start: 2016-08-13 11:00, duration: 2h}
controller: balance
