"""The interlock, the emergency stop, device locks and the handling of signals."""
