"""Trains the ObjectNet agents on a differentiable model of a feeder."""
