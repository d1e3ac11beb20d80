"""Creates another simulator's entities, and finds the one that a wire means."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from mosaik.async_scenario import AsyncModelFactory, Entity

from agents.config.suggestions import suggest
from cosim.coupling.simulator_proxy import SimulatorProxy


class Entities:
    """The entities of one coupled simulator."""

    def __init__(self, proxy: SimulatorProxy, factory: AsyncModelFactory) -> None:
        self.proxy, self.factory = proxy, factory
        self._created: list[Entity] = []

    async def create(self, keys: dict[str, Any]) -> None:
        """Creates the entities of one entry of the settings' `entity`."""
        params, models, failure = dict(keys), self.factory.meta["models"], self.proxy.failure
        public = [name for name, about in models.items() if about.get("public", True)]
        name, num = params.pop("model", self.proxy.settings.model), params.pop("num", 1)
        if name is None and len(public) != 1:
            raise failure(f"has the models {_listed(public)}; name one as its `model`")
        if name is not None and name not in public:
            raise failure(f"has no model {name!r:.60} to create; it has {_listed(public)}")
        model = self.factory.models[name or public[0]]
        if unknown := [key for key in params if key not in model.params]:
            takes = _listed(sorted(model.params))
            raise failure(f"takes no {unknown[0]!r:.60} in the `entity` of its model {model.name}; it takes {takes}")
        if not isinstance(num, int) or num < 1:
            raise failure(f"cannot create {num!r:.60} entities; make `num` a whole number from 1 on")
        self._created += await model.create(num, **params)

    def find(self, which: int | str | None, attribute: str, way: Literal["input", "output"]) -> Entity:
        """The one entity with this input or output. `which` is its number or its id, or None to search all."""
        everything, failure = list(_with_children(self._created)), self.proxy.failure
        if isinstance(which, int):
            if not (among := self._created[which : which + 1]):
                raise failure(f"has no entity {which}; {len(self._created)} were created, and they count from 0")
        elif not (among := [entity for entity in everything if which in (None, entity.eid)]):
            raise failure(f"has no entity {which!r:.60}; {suggest(which, (entity.eid for entity in everything))}")
        found = [entity for entity in among if attribute in getattr(entity.model_mock, f"{way}_attrs")]
        if not found:
            lists = ("attrs", "trigger", "non-trigger") if way == "input" else ("attrs", "persistent", "non-persistent")
            models: list[Any] = [self.factory.meta["models"][entity.type] for entity in among]
            have = dict.fromkeys(name for about in models for key in lists for name in about.get(key, ()))
            raise failure(f"has no {way} {attribute!r:.60}; it has {_listed(have)}")
        if len(found) > 1:
            ids = _listed(entity.eid for entity in found)
            raise failure(f"has {attribute} on several entities; name one on the wire: {ids}")
        return found[0]


def _with_children(entities: Iterable[Entity]) -> Iterator[Entity]:
    for entity in entities:
        yield entity
        yield from _with_children(entity.children)


def _listed(names: Iterable[str], most: int = 20) -> str:
    every = list(names)
    return ", ".join(every[:most] + ["…"] * (len(every) > most)) or "none"
