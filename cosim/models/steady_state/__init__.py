"""The steady-state grid model: one AC power flow a step."""
