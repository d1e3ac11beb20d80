"""Diagnosis in a run or on its folder, and its score against what was injected."""
