"""The three-phase grid model: an OpenDSS feeder, or a pandapower network with `phases: 3`."""
