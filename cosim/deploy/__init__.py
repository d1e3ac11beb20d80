"""Deploys a lab of machines from an inventory."""
