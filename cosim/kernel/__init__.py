"""The compiled kernel: the devices, the droop equilibrium, the power flow and the cost, over a block of steps.

Its functions are plain Python on a `Workspace`, which they call `arrays`. Only `compiler` imports numba.
"""
