"""The training jobs of the generator controllers."""
