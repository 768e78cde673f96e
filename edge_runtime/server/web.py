"""The live map over HTTP. It changes nothing, and answers only to its own name."""

import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import msgspec
import numpy as np
from aiohttp import web

from edge_runtime.backends.base import Arrays
from edge_runtime.errors import IderdlError, ServerError
from edge_runtime.map import content
from edge_runtime.map.page import page
from edge_runtime.model import MAX_REASONS
from edge_runtime.server.clients import Clients, ClientState
from edge_runtime.server.feeds import Feeds
from edge_runtime.server.model_manager import ModelManager
from edge_runtime.server.runner import Runner, window_cost
from edge_runtime.wire.address import Address

TAIL_POINTS = 12  # of each track in the overview
_CLOSE_SECONDS = 0.2
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class LiveMap:
    def __init__(
        self,
        address: Address,
        tiles: str | None,
        models: ModelManager,
        runner: Runner,
        clients: Clients,
        feeds: Feeds,
    ) -> None:
        self.address = address
        self._page = page(None, tiles)
        self._models = models
        self._runner = runner
        self._clients = clients
        self._feeds = feeds
        application = web.Application(middlewares=[self._guard])
        application.router.add_get("/", self._index)
        application.router.add_get("/tracks.json", self._overview)
        application.router.add_get("/track.json", self._detail)
        self._site = web.AppRunner(application, access_log=None, shutdown_timeout=_CLOSE_SECONDS)

    async def start(self) -> None:
        await self._site.setup()
        try:
            await web.TCPSite(self._site, *self.address).start()
        except OSError as error:
            raise ServerError(
                f"cannot serve the map on {self.address}: {error.strerror}"
            ) from error
        self.address = Address(self.address.host, self._site.addresses[0][1])

    async def stop(self) -> None:
        await self._site.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A foreign name that points here would let its site's scripts read the tracks."""
        reached = request.get_extra_info("sockname", [""])[0].removeprefix("::ffff:")
        names = {"localhost", "127.0.0.1", "::1", reached, self.address.host.lower()}
        if not self.address.is_loopback:
            names |= {socket.gethostname().lower(), f"{socket.gethostname().lower()}.local"}
        host = re.sub(r"(?<!:):\d+$", "", request.headers.get("Host", "")).strip("[]")
        if host.lower() not in names - {""}:
            raise web.HTTPForbidden(text="this server does not go by that name\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def _index(self, _: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html")

    async def _overview(self, _: web.Request) -> web.Response:
        bundle = self._models.current.model.bundle
        owners = self._clients.on_the_map()
        tracks = [track for name, client in owners.items() for track in _shown(name, client)]
        others = max(sum(len(client.tracker) for client in owners.values()) - len(tracks), 0)
        overview = content.Overview.of(bundle, tracks, others)
        overview.feeds = self._feeds.states()
        return _json(overview)

    async def _detail(self, request: web.Request) -> web.Response:
        owner, source, name = (request.query.get(key, "") for key in ("of", "source", "id"))
        if not (client := self._clients.on_the_map().get(owner)):
            raise web.HTTPNotFound
        situation = client.situation
        [slot] = slots = situation.slots.find(source, [name])
        if slot < 0 or not situation.trails or slot not in situation.trails:
            raise web.HTTPNotFound
        points = situation.trails.points(slot)
        current = situation.episodes.current(slots)
        episodes = np.array([*situation.trails.past_episodes(slot), *current], current.dtype)
        detail = content.detail_of(points, episodes, [])
        detail.path = content.paths_of(points).tolist()
        if inputs := situation.trails.inputs(slot):
            with suppress(IderdlError):  # the backend's health shows elsewhere
                detail.reasons = await self._reasons(inputs, current["label"][0])
        return _json(detail)

    async def _reasons(self, inputs: Arrays, label: int) -> list[str]:
        with self._models.using() as loaded:
            work = partial(loaded.model.reasons_for, inputs, np.array([label]))
            cost = window_cost(loaded.manifest, reasons=MAX_REASONS)
            [reasons] = await self._runner.run_foreground(loaded, work, cost)
        return [list(loaded.schema.features)[at] for at in reasons if at >= 0]


def _shown(owner: str, client: ClientState) -> list[content.Shown]:
    situation = client.situation
    assert situation.trails
    episodes = situation.episodes.current()
    episodes = episodes[episodes["track"] < content.MAX_TRACKS]
    slots = episodes["track"]
    points = situation.trails.latest(slots, TAIL_POINTS + 1)
    points["position"][:, -1] = situation.positions(slots)
    keys = situation.slots.keys(slots).tolist()
    tracks = zip(
        keys, content.episodes_in(episodes), content.paths_of(points).tolist(), strict=True
    )
    return [
        content.Shown(_query(owner, source, name), name, source, episode, path)
        for (source, name), episode, path in tracks
    ]


def _query(owner: str, source: str, name: str) -> str:
    return f"of={owner}&source={quote(source, '')}&id={quote(name, '')}"


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
