"""The diagnoser's trained parts in one file: the predictor, the classifier and the Kohonen map."""

from importlib.resources import files

from agents.diagnosis import classifier, kohonen, predictor
from agents.generators.model import GeneratorModel, open_model
from agents.grid.arrays import Floats

KIND = "diagnosis"
PARTS = {"predictor": predictor.SHAPES, "classifier": classifier.SHAPES, "kohonen": kohonen.SHAPES}
Parts = dict[str, dict[str, Floats]]


def shipped_model() -> bytes:
    return files("agents.diagnosis").joinpath("diagnosis.json").read_bytes()


def open_parts(content: bytes) -> Parts:
    """Raises ModelError."""
    shapes = {f"{part}.{name}": shape for part, own in PARTS.items() for name, shape in own.items()}
    weights = open_model(content, KIND).shaped(shapes)
    return {part: {name: weights[f"{part}.{name}"] for name in own} for part, own in PARTS.items()}


def encode(parts: Parts, recipe: dict[str, object]) -> bytes:
    weights = {f"{part}.{name}": values for part, own in parts.items() for name, values in own.items()}
    return GeneratorModel(KIND, weights, recipe).encode()
