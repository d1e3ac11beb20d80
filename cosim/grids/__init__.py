"""Grid readers and libraries, and the conversion of a pandapower network to plain arrays."""
