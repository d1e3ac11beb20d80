"""The server's URLs. Each begins with a token. A `place` may follow, which is a run's path within the served folder."""

from typing import Annotated

import msgspec
from tornado.web import Application, HTTPError

from cosim.console.site import Site
from cosim.console.web import Guarded

RunNumber = Annotated[int, msgspec.Meta(ge=0)]
"""0 is the page's own run, and the others are those of `--against`."""


class SeriesQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of `RunData.series`."""

    run: RunNumber
    wanted: list[tuple[str, int]]
    first: int
    end: int


class FrameQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of `RunData.frame`."""

    run: RunNumber
    keys: list[str]
    step: int


class _Handler(Guarded):
    @property
    def site(self) -> Site:
        return self.settings["site"]


class _Page(_Handler):
    async def get(self, place: str) -> None:
        self.finish(await self.site.page(place))


class _WithoutSlash(_Handler):
    def get(self) -> None:
        self.redirect(f"{self.request.path}/{'?' if self.request.query else ''}{self.request.query}")


class _Series(_Handler):
    async def post(self, place: str) -> None:
        query = msgspec.json.decode(self.request.body, type=SeriesQuery)
        self.answer(await self.site.series(place, query.run, query.wanted, query.first, query.end))


class _Frame(_Handler):
    async def post(self, place: str) -> None:
        query = msgspec.json.decode(self.request.body, type=FrameQuery)
        self.answer(await self.site.ask(place, lambda page: page.snapshot(query.run).frame(query.keys, query.step)))


class _Progress(_Handler):
    async def get(self, place: str) -> None:
        self.answer(await self.site.ask(place, lambda page: page.progress()))


class _Findings(_Handler):
    async def get(self, place: str) -> None:
        self.answer(await self.site.findings(place))


class _Session(_Handler):
    async def get(self, place: str) -> None:
        self.answer(await self.site.session(place, self.role))


class _Status(_Handler):
    def get(self, place: str) -> None:
        self.answer(self.site.status(place))


class _Action(_Handler):
    changes = True

    async def post(self) -> None:
        self.answer(await self.site.act(self.request.body))


class _Unknown(_Handler):
    def get(self) -> None:
        raise HTTPError(404)

    post = get


def application(site: Site) -> Application:
    """All routes of a site."""
    token = r"/[^/]+"
    run = rf"{token}/((?:[^/]+/)*)"
    routes = {
        token: _WithoutSlash,
        rf"{token}/action": _Action,
        rf"{run}(?:report\.html)?": _Page,
        rf"{run}series": _Series,
        rf"{run}frame": _Frame,
        rf"{run}progress": _Progress,
        rf"{run}findings": _Findings,
        rf"{run}session": _Session,
        rf"{run}status": _Status,
    }
    return Application(list(routes.items()), default_handler_class=_Unknown, site=site, access=site.access)
