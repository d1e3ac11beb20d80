"""Training. This package needs torch, the `train` extra; nothing that runs a scenario imports it."""
