"""The rule-based controllers that learned ones are compared with."""
