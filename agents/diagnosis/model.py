"""The diagnoser's trained parts in one file: the predictor, the classifier and the Kohonen map."""

from importlib.resources import files

from agents.diagnosis import classifier, kohonen, predictor
from agents.grid.arrays import Floats
from agents.interface.model_file import WeightsFile, open_weights

KIND = "diagnosis"
PARTS = {"predictor": predictor.SHAPES, "classifier": classifier.SHAPES, "kohonen": kohonen.SHAPES}
Parts = dict[str, dict[str, Floats]]


def shipped_model() -> bytes:
    """The content of the weights file that comes with gridloop."""
    return files("agents.diagnosis").joinpath("diagnosis.json").read_bytes()


def open_parts(content: bytes) -> Parts:
    """The weights in a file's content, by part and name. Raises ModelError."""
    shapes = {f"{part}.{name}": shape for part, own in PARTS.items() for name, shape in own.items()}
    weights = open_weights(content, KIND).shaped(shapes)
    return {part: {name: weights[f"{part}.{name}"] for name in own} for part, own in PARTS.items()}


def encode(parts: Parts, recipe: dict[str, object]) -> bytes:
    """The content of a weights file with these parts, and the recipe that trained them."""
    weights = {f"{part}.{name}": values for part, own in parts.items() for name, values in own.items()}
    return WeightsFile(KIND, weights, recipe).encode()
