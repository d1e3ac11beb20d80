"""The run folder: writing it as the run goes, and reading it afterwards."""
