"""The scenario's `identification:`, and the numbers that it adds to the summary."""

from pydantic import Field

from agents.config.base import FilePath, Settings

NUMBERS = tuple(f"identification.{name}" for name in ("steps", "error", "error_without_learning"))


class IdentificationSettings(Settings):
    """A learned plant that [goes on learning](identification.md#learning-during-a-run) from the run."""

    model: FilePath
    """From `gridloop train --method identify`. The file is not changed; the run's folder gets `plant.json`."""
    rate: float = Field(1.0, ge=0, le=100)
    """A factor on the learning rate. With 0 the model is only scored."""
