"""Generator control on a dynamic grid. It runs on NumPy, and `ctrnn` on SciPy too; `learning` makes its models."""
