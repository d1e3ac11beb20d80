"""From scenarios and run folders to a trained model. This needs the `train` extra."""
