"""What can be chosen about a server."""

from dataclasses import dataclass
from pathlib import Path

from edge_runtime.bundle.manifest import Manifest
from edge_runtime.errors import ServerError
from edge_runtime.wire.address import DEFAULT_ADDRESS, Address

_MIN_IDLE_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `edge-runtime serve`. Raises `ServerError` for an address that is not safe."""

    listen: str = DEFAULT_ADDRESS  # port 0 takes a free one
    metrics: str | None = None
    tls: Path | None = None
    proxies: tuple[str, ...] = ()  # the names of the clients that may speak for others
    allow_plaintext: bool = False
    max_tracks: int = 250_000  # for each client
    max_track_bytes: int = 2**30  # in all the tracks of each client
    max_streams: int = 1000  # calls at once, for each client
    max_generated: int = 1_000_000  # windows from one call
    idle_seconds: float | None = None
    connection_seconds: float = 3600  # under TLS; a new connection shows its certificate again
    feeds: tuple[str, ...] = ()
    events: Path | None = None  # the JSON Lines to append to
    web: str | None = None  # where to serve the map
    tiles: str | None = None
    upkeep_seconds: float = 0.5  # how often to look for a new bundle and for idle tracks

    def __post_init__(self) -> None:
        Address.parse(self.listen).check_plaintext(self.allow_plaintext or self.tls is not None)
        if self.proxies and self.tls is None:
            raise ServerError("--proxy needs --tls, since a proxy is known by its certificate")
        for address in filter(None, (self.metrics, self.web)):
            Address.parse(address).check_plaintext(self.allow_plaintext)

    def idle_limit(self, manifest: Manifest) -> float:
        """By default a track expires only once its next row would have started it afresh anyway."""
        _, max_gap = manifest.schema.timing()
        return self.idle_seconds or max(_MIN_IDLE_SECONDS, max_gap + manifest.longest_silence())
