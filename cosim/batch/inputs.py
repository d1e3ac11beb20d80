"""A study folder's copies of its input files, which its runs share, so that the folder can be moved."""

import hashlib
import json
from pathlib import Path

from cosim.batch.input_bundle import digest_of
from cosim.batch.plan import Case, Plan
from cosim.core.atomic import write_whole
from cosim.scenario.inputs import FOLDER, copy_file, store_inputs
from cosim.scenario.loading import dump_data


class StudyInputs:
    """Cases that read the same files share one subfolder of the study's `inputs/`."""

    def __init__(self, plan: Plan, runs: Path) -> None:
        self._plan, self._runs = plan, runs
        self._checksums: dict[Path, str] = {}
        self._cases: dict[str, tuple[str, dict[str, bytes]]] = {}

    def run_files(self, case: Case, seed: int) -> dict[str, bytes]:
        """A run's `scenario.yaml`, which names the copies, and its `inputs.json`. Copies what is not yet there."""
        if case.input_hash not in self._cases:
            shared = digest_of(path + self._plan.file_hashes[path] for path in case.files)[:16]
            folder, copies = self._runs / case.run_name(seed), f"../../{FOLDER}/{shared}"
            data, files = store_inputs(json.loads(case.scenario), folder, copies, self._copy)
            self._cases[case.input_hash] = dump_data(data), files
        text, files = self._cases[case.input_hash]
        return files | {"scenario.yaml": f"seed: {seed}\n{text}".encode()}

    def _copy(self, origin: str, target: Path) -> str:
        """The runs read each file as it was when the study began, so that content is copied."""
        if target not in self._checksums:
            if (content := self._plan.contents.get(origin)) is None:
                self._checksums[target] = copy_file(origin, target)
            else:
                if not target.exists():
                    write_whole(target, content)
                self._checksums[target] = hashlib.sha256(content).hexdigest()
        return self._checksums[target]
