"""The notes of a study's runs, each told once, with the runs that have it."""

import re
from collections import Counter, defaultdict

import pandas as pd


def collect_notes(rows: pd.DataFrame) -> list[str]:
    """From the columns `label` and `notes`. Notes that differ from an earlier one only in their numbers come last."""
    runs: dict[str, Counter[str]] = defaultdict(Counter)
    if "notes" in rows:
        for (label, notes), count in rows.groupby(["label", "notes"], sort=False).size().items():
            # A row joins its notes, which are whole sentences, with semicolons.
            for note in dict.fromkeys(filter(None, re.split(r"(?<=\.); ", notes))):
                runs[note][label] += count
    alike: Counter[str] = Counter()
    ranked = []
    for note, by_label in runs.items():
        alike[wording := re.sub(r"\d+", "", note)] += 1
        count = by_label.total()
        which = "every run" if count == len(rows) else f"{count:,} of {len(rows):,} runs: {', '.join(by_label)}"
        ranked.append((alike[wording], f"{note} ({which})"))
    return [text for _, text in sorted(ranked, key=lambda pair: pair[0])]
