"""One stream of updates: reads ahead of its replies, but only so far."""

import asyncio
from collections import deque

import grpc

from edge_runtime.server.batcher import Batcher, Job, Queue
from edge_runtime.server.clients import MAX_HELD_BYTES, OVERHEAD_BYTES, ClientState, Context
from edge_runtime.server.model_manager import ModelManager
from edge_runtime.server.runner import RUNS_AT_ONCE, SLICE_COST, stopping_error
from edge_runtime.wire import MAX_REPLY_BYTES, MAX_UNANSWERED
from edge_runtime.wire.codec import TooLargeError, parse
from edge_runtime.wire.generated import recognition as pb

# Past these a stream is not read, and HTTP/2 flow control then holds its sender back.
_MAX_UNSENT_ROWS = (RUNS_AT_ONCE + 1) * SLICE_COST
_READ_AHEAD_BYTES = MAX_HELD_BYTES // 4  # in all the calls of its client

_JOINED_BYTES = 2**19  # replies are sent together up to this size


class TrackStream:
    def __init__(
        self, context: Context, client: ClientState, batcher: Batcher, models: ModelManager
    ) -> None:
        self._context = context
        self._client = client
        self._batcher = batcher
        self._models = models
        self._unsent: deque[Job] = deque()
        self.unsent_rows = 0
        self._progress = asyncio.Event()
        self._sent = asyncio.Event()
        self._queue = Queue(client, self._progress.set)
        self._ending: Exception | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._progress.set())

    def stop(self) -> None:
        """Accept no more, and end once what was accepted is answered."""
        cut_short = self._reader.cancel()
        self._batcher.withdraw(self._queue)
        while self._unsent and not (self._unsent[-1].accepted or self._unsent[-1].reply):
            self._release(self._unsent.pop())
            cut_short = True
        if cut_short:
            self._ending = stopping_error()
        self._progress.set()

    async def answer(self) -> None:
        """Send each message's reply, in order, until the stream ends."""
        try:
            while self._unsent or not self._reader.done():
                if self._unsent and self._unsent[0].reply:
                    await self._send_ready()
                else:
                    self._progress.clear()
                    await self._progress.wait()
            if self._ending is not None:
                raise self._ending
        except grpc.aio.BaseError:
            pass  # the caller has gone
        finally:
            self._reader.cancel()
            self._batcher.withdraw(self._queue)
            while self._unsent:
                self._release(self._unsent.pop())

    async def _send_ready(self) -> None:
        replies: list[bytes] = []
        size = 0
        for job in self._unsent:
            size += len(job.reply)
            if not job.reply or (replies and size > _JOINED_BYTES):
                break
            replies.append(job.reply)
        await self._context.write(b"".join(replies))
        for _ in replies:
            self._release(self._unsent.popleft())
        self._sent.set()

    async def _read(self) -> None:
        try:
            while (request := await self._context.read()) is not grpc.aio.EOF:
                idle = not self._unsent
                await self._submit(request)
                del request  # nothing counts it while the stream waits
                if idle:
                    await asyncio.sleep(0)  # answer first, and ask for the next message after
                while self._is_full():
                    await self._next_send()
        except Exception as error:
            self._ending = error

    async def _submit(self, request: bytes) -> None:
        with self._client.holding(len(request)):
            messages = parse(pb.TrackRequest, request).updates
            if len(messages) > MAX_UNANSWERED:
                raise TooLargeError(f"a request may hold {MAX_UNANSWERED} messages of updates")
            for message in messages:
                while self._is_full():
                    await self._next_send()
                job = Job(self._queue, message)
                reply_bytes = self._models.current.codec.reply_bytes(job.rows, *job.options)
                job.held_bytes = 2 * len(job.content) + min(reply_bytes, MAX_REPLY_BYTES)
                job.held_bytes += OVERHEAD_BYTES
                self._client.hold(job.held_bytes)
                self._batcher.submit(job)
                self._unsent.append(job)
                self.unsent_rows += job.rows

    def _is_full(self) -> bool:
        return bool(self._unsent) and (
            self.unsent_rows >= _MAX_UNSENT_ROWS
            or len(self._unsent) >= MAX_UNANSWERED
            or self._client.held_bytes >= _READ_AHEAD_BYTES
        )

    async def _next_send(self) -> None:
        self._sent.clear()
        await self._sent.wait()

    def _release(self, job: Job) -> None:
        self.unsent_rows -= job.rows
        self._client.held_bytes -= job.held_bytes
