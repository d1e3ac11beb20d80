"""Generator control on a dynamic grid. It needs NumPy, and `ctrnn` also SciPy; `agents.learning` trains its models."""
