"""The training methods of adaptive dynamic programming, for any differentiable plant."""
