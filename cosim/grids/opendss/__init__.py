"""OpenDSS feeders. A `.dss` file is a script, of which only the commands that describe the circuit reach OpenDSS."""
