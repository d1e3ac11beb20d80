"""The points of a device that its scenario does not spell out: those of whole tables, and those of a file."""
