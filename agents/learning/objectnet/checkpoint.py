"""A checkpoint from which a training resumes, as plain arrays. Trajectories are not stored, and restart."""

import json
import zipfile
from dataclasses import asdict, astuple
from pathlib import Path

import numpy as np
import torch

from agents.learning.objectnet.export import set_weights, weights
from agents.learning.objectnet.training import CurvePoint, Training

_NETWORKS = {"actor": "actor", "critic": "critic", "devil": "adversary", "best": "best"}
"""By its name in the file, each network's attribute of `Training`."""


def save(training: Training, path: Path, inputs: str) -> None:
    """Writes the weights and the state of the optimiser. `inputs` is a hash of what is trained on."""
    about = {
        "recipe": asdict(training.recipe),
        "inputs": inputs,
        "updates": training.learner.updates,
        "minutes": training.minutes,
        "curve": [astuple(point) for point in training.curve],
    }
    arrays = {name: weights(getattr(training, attribute)) for name, attribute in _NETWORKS.items()}
    for number, moments in training.learner.optimiser.state_dict()["state"].items():
        arrays |= {f"adam.{number}.{name}": values.cpu().numpy() for name, values in moments.items()}
    with (partial := path.with_name(f".{path.name}")).open("wb") as file:
        np.savez(file, allow_pickle=False, about=json.dumps(about), **arrays)
    partial.replace(path)


def load(training: Training, path: Path, inputs: str) -> None:
    """Restores what `save` wrote. Raises ValueError if the file is damaged, or of another training."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            about = json.loads(str(arrays["about"]))
            if (about["recipe"], about["inputs"]) != (asdict(training.recipe), inputs):
                raise ValueError("it is of another command; repeat that one with --resume")
            for name, attribute in _NETWORKS.items():
                set_weights(getattr(training, attribute), arrays[name])
            state = training.learner.optimiser.state_dict()
            for _, number, name in (key.split(".") for key in arrays if key.startswith("adam.")):
                state["state"].setdefault(int(number), {})[name] = torch.tensor(arrays[f"adam.{number}.{name}"])
    except (OSError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"it cannot be read ({error}); train again without --resume") from error
    training.learner.optimiser.load_state_dict(state)
    training.learner.updates, training.minutes = about["updates"], about["minutes"]
    training.curve = [CurvePoint(*point) for point in about["curve"]]
