"""The kinds of feed. Each turns what it reads into updates, and goes on after any fault."""

import asyncio
import os
import re
import threading
import time
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import numpy as np

from edge_runtime.errors import DataError, ServerError
from edge_runtime.formats import basestation
from edge_runtime.formats.json_documents import read_aircraft
from edge_runtime.formats.motion import Motion
from edge_runtime.formats.reports import Reports, require_quantities
from edge_runtime.schema import Schema
from edge_runtime.tables.paths import TableFile
from edge_runtime.tables.reading import read_part
from edge_runtime.updates import Updates
from edge_runtime.wire.address import Address

BASESTATION_PORT = 30003
READ_BYTES = 1 << 18
MAX_LINE_BYTES = 1 << 16
MAX_DOCUMENT_BYTES = 1 << 26
GATHER_SECONDS = 0.05  # lines are parsed together, since that costs by the batch
POLL_SECONDS = 0.5
CONNECT_SECONDS = 5
DEAD_SECONDS = 90  # a receiver with nothing to report sends an empty line every minute
FROZEN_SECONDS = 15  # it writes its aircraft.json every second
_CLOCK_LEAP = 600  # seconds; a receiver's clock that moves so far may be in another zone now
_CLOCK_ERROR = 30
_MOST_ZONE = 14 * 3600
_BLOCKS_AHEAD = 16
_NO_UPDATES = Updates([], [], [])
_MOST_TRIES = 40  # to find the bad lines in one part of a table


class Heard(NamedTuple):
    schema: Schema
    updates: Updates
    bad_lines: int = 0
    problem: str = ""  # with one of them


class Receiver(ABC):
    """`name` is safe to show: it has no password and no query."""

    name: str
    reconnects = True

    def check(self, schema: Schema) -> None:
        """Refuse a schema that it could never fill."""
        require_quantities(schema.features, f"the feed {self.name}")

    @abstractmethod
    def listen(self, schema_now: Callable[[], Schema]) -> AsyncGenerator[Heard, None]:
        """Until the connection ends, or fails with `OSError`, `DataError` or a timeout."""

    def _heard(self, reports: Reports, schema: Schema) -> Heard:
        self.check(schema)
        values = np.column_stack([reports.values_of(*item) for item in schema.features.items()])
        updates = Updates(reports.ids.to_pylist(), reports.times, values, (), reports.positions())
        return Heard(schema, updates, reports.skipped[basestation.GARBLED])


def receiver_of(feed: str) -> Receiver:
    """Raises `ServerError` for what is no feed."""
    if feed == "-":
        return StandardInput()
    if "://" not in feed:
        return AircraftFile(Path(feed))
    with suppress(ValueError):
        url = urlsplit(feed)
        if url.scheme == "sbs" and url.hostname:
            return BaseStation(Address(url.hostname, url.port or BASESTATION_PORT))
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return AircraftUrl(feed)
    raise ServerError(
        "a feed is sbs://HOST:PORT, the path or http URL of an aircraft.json, or - for a table on "
        "standard input"
    )


class _Lines:
    """Whole lines from a stream of bytes. One that is too long is cut short."""

    def __init__(self) -> None:
        self.rest = b""

    def completed_by(self, block: bytes) -> bytes:
        text = self.rest + block
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self.rest = text[end:][:MAX_LINE_BYTES]
        return text[:end]


class BaseStation(Receiver):
    def __init__(self, address: Address) -> None:
        self.name = f"sbs://{address}"
        self._address = address
        self._zone = 0.0  # seconds by which its clock is ahead of UTC
        self._clock = -np.inf

    async def listen(self, schema_now: Callable[[], Schema]) -> AsyncGenerator[Heard, None]:
        opening = asyncio.open_connection(*self._address, limit=READ_BYTES)
        reader, writer = await asyncio.wait_for(opening, CONNECT_SECONDS)
        lines = _Lines()  # so a line that the last connection cut is dropped
        try:
            block = b""
            while True:
                reports = basestation.parse_lines(lines.completed_by(block))
                reports.times[:] -= self._zone_at(reports)
                yield self._heard(reports, schema_now())
                await asyncio.sleep(GATHER_SECONDS if len(block) < READ_BYTES else 0)
                if not (block := await asyncio.wait_for(reader.read(READ_BYTES), DEAD_SECONDS)):
                    raise ConnectionError("it closed the connection")
        finally:
            writer.close()

    def _zone_at(self, reports: Reports) -> float:
        """Its lines name no zone. A clock that is whole quarters of an hour from ours has one."""
        if len(reports):
            clock = float(np.median(reports.times))
            if abs(clock - self._clock) > _CLOCK_LEAP:
                ahead = clock - time.time()
                zone = round(ahead / basestation.ZONE_STEP) * basestation.ZONE_STEP
                if abs(zone) <= _MOST_ZONE and abs(ahead - zone) <= _CLOCK_ERROR:
                    self._zone = zone
            self._clock = clock
        return self._zone


class _Snapshots(Receiver):
    """An `aircraft.json`, read again and again."""

    _latest = b""  # so that one which is no longer written does not pass for news after a failure

    @abstractmethod
    def _documents(self) -> AsyncIterator[bytes]: ...

    async def listen(self, schema_now: Callable[[], Schema]) -> AsyncGenerator[Heard, None]:
        last = b""
        good_at = time.monotonic()
        problem = "it is no longer being written"
        async for document in self._documents():
            if document != last:
                try:
                    reports = read_aircraft(document)
                except DataError as error:  # as while it is being written in place
                    problem = f"it is no aircraft.json: {error}"
                else:
                    good_at = time.monotonic()
                    problem = "it is no longer being written"
                    if document != self._latest:
                        self._latest = document
                        yield self._heard(reports, schema_now())
                last = document
            if time.monotonic() - good_at > FROZEN_SECONDS:
                raise DataError(problem)
            await asyncio.sleep(POLL_SECONDS)


class AircraftFile(_Snapshots):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path / "aircraft.json" if path.is_dir() else path

    async def _documents(self) -> AsyncIterator[bytes]:
        while True:
            yield await asyncio.to_thread(self._read)

    def _read(self) -> bytes:
        with self._path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES)


class AircraftUrl(_Snapshots):
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._url = url

    async def _documents(self) -> AsyncIterator[bytes]:
        """No proxy and no redirect is followed, since the user named neither."""
        import aiohttp

        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(CONNECT_SECONDS)) as session:
            while True:
                document = bytearray()
                try:
                    async with session.get(self._url, allow_redirects=False) as response:
                        if response.status != 200:
                            raise DataError(f"it answered with HTTP status {response.status}")
                        async for block in response.content.iter_any():
                            document += block
                            if len(document) > MAX_DOCUMENT_BYTES:
                                raise DataError(f"it has over {MAX_DOCUMENT_BYTES >> 20} MiB")
                except aiohttp.ClientError as error:  # whose text may hold the whole URL
                    raise ConnectionError(type(error).__name__) from error
                yield bytes(document)


class StandardInput(Receiver):
    """A table with its header first, JSON Lines, or BaseStation text."""

    name = "-"
    reconnects = False

    def __init__(self) -> None:
        self._motion = Motion(whole=False)
        self._header: bytes | None = None
        self._is_json = False

    def check(self, schema: Schema) -> None:
        """A table may have any columns."""

    async def listen(self, schema_now: Callable[[], Schema]) -> AsyncGenerator[Heard, None]:
        blocks: asyncio.Queue[bytes] = asyncio.Queue(_BLOCKS_AHEAD)
        reading = (asyncio.get_running_loop(), blocks)
        # A daemon, since nothing can interrupt a read.
        threading.Thread(target=_read_standard_input, args=reading, daemon=True).start()
        lines = _Lines()
        is_open = True
        while is_open:
            parts = [await blocks.get(), *(blocks.get_nowait() for _ in range(blocks.qsize()))]
            is_open = bool(parts[-1])
            text = lines.completed_by(b"".join(parts) + (b"" if is_open else b"\n"))
            for heard in await asyncio.to_thread(list, self._parts(text, schema_now())):
                yield heard
            await asyncio.sleep(0 if blocks.full() else GATHER_SECONDS)

    def _parts(self, text: bytes, schema: Schema) -> Iterator[Heard]:
        """Halve what cannot be read, until the bad lines stand alone."""
        lines = [line for line in text.splitlines() if line.strip()]
        if self._header is None and lines:
            self._header = self._header_of(lines, schema)
        waiting = [lines] if lines else []
        tries = 0
        while waiting:
            part = waiting.pop()
            try:
                yield Heard(schema, self._updates(part, schema))
            except DataError as error:
                if len(part) > 1 and (tries := tries + 1) < _MOST_TRIES:
                    waiting += [part[len(part) // 2 :], part[: len(part) // 2]]
                else:
                    yield Heard(schema, _NO_UPDATES, len(part), str(error))

    def _header_of(self, lines: list[bytes], schema: Schema) -> bytes | None:
        """Take it off the first lines, with any comments above it."""
        while lines and lines[0].startswith(b"#"):
            del lines[0]
        if not lines:
            return None
        self._is_json = lines[0].removeprefix(BOM_UTF8).lstrip().startswith(b"{")
        is_basestation = re.search(basestation.SIGNATURE, b"\n".join(lines[:2]))
        return b"" if self._is_json or is_basestation or schema.columns else lines.pop(0)

    def _updates(self, lines: list[bytes], schema: Schema) -> Updates:
        # A few lines of JSON may lack a key, so an empty line with them all goes first.
        header = (
            msgspec.json.encode(dict.fromkeys(schema.features)) if self._is_json else self._header
        )
        content = b"\n".join([header or b"", *lines, b""])
        path = Path("standard input.jsonl" if self._is_json else "standard input")
        table = read_part(TableFile(path, False, "-", "", "-", content), schema, self._motion)
        rows = np.flatnonzero(table.track >= 0)
        assert table.positions is not None
        ids = [table.ids[track] for track in table.track[rows].tolist()]
        return Updates(ids, table.times[rows], table.values[rows], (), table.positions[rows])


def _read_standard_input(loop: asyncio.AbstractEventLoop, blocks: "asyncio.Queue[bytes]") -> None:
    with suppress(RuntimeError, CancelledError):  # the server has stopped
        block = b"?"
        while block:
            block = b""
            with suppress(OSError):
                block = os.read(0, READ_BYTES)
            asyncio.run_coroutine_threadsafe(blocks.put(block), loop).result()
