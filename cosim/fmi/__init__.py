"""Functional Mock-up Units (FMUs) for co-simulation, of FMI 2 and 3. Only `instance` loads an FMU's code."""
