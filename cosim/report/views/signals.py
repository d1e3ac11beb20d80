"""The signals that a controller has logged, and any recorded column, each in its own panel."""

from cosim.report.panels import COLOURS, Curve, Panel, Term, View, chosen
from cosim.report.recorded import SIGNAL, Recorded

MAX_PANELS = 16
"""The most logged signals that are plotted, unless they are chosen by name."""
MAX_CURVES = 6
"""A panel with more rows shows their mean and their range."""


def signals(recorded: Recorded) -> View:
    names = list(recorded.signals)[:MAX_PANELS]
    return View("Controller", [panel_of(recorded, f"{SIGNAL}:{name}") for name in names])


def panel_of(recorded: Recorded, key: str) -> Panel:
    """A panel with all rows of a logged signal or a column."""
    title, width = key.removeprefix(f"{SIGNAL}:"), recorded.width(key)
    if width > MAX_CURVES:
        return Panel(title, "", [Curve(f"mean and range of {width:,} values", [Term((key,))])])
    if table := recorded.elements_of(key):
        labels = [f"{table} {index}" if width > 1 else "value" for index in recorded.index[table]]
        agents = [None] * width
    else:
        agents, indices = zip(*recorded.signals[title].tolist(), strict=True)  # type: ignore[assignment]
        words = [(word, own) for word, own in (("agent", agents), ("index", indices)) if len(set(own)) > 1]
        labels = [", ".join(f"{word} {own[row]}" for word, own in words) or "value" for row in range(width)]
    curves = [Curve(labels[row], [chosen(key, [row])], COLOURS[row], agent=agents[row]) for row in range(width)]
    return Panel(title, "", curves)
