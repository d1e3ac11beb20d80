"""Neuro-identification: fitting the learned plant model to recordings."""
