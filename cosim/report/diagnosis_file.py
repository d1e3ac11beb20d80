"""Reads `diagnosis.json`."""

import json
from pathlib import Path
from typing import Any

from cosim.core.errors import InputError
from cosim.diagnosis.diagnosis_log import FILE, VERSION


def read_diagnosis(folder: Path) -> dict[str, Any]:
    """A folder's diagnosis. Raises InputError if the file is missing, damaged, or of another version."""
    try:
        about = json.loads((folder / FILE).read_bytes())
        if about["version"] != VERSION:
            raise ValueError(f"this release reads version {VERSION}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / FILE}: cannot be read ({error}); diagnose the run again") from error
    return about
