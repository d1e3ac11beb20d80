"""The phase network of a grid: from an OpenDSS feeder's own data, or from a pandapower network's sequence data."""
