"""How calls share the model. Streams take turns, and what waits together is run together.

No run costs more than a slice, so a larger message is cut into several. Such messages of about one
size go one after another, and none enters its tracks before its turn. So a small message never
waits for a large one, and little is ever accepted but unanswered.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, count

import numpy as np

from edge_runtime.answers import Answers
from edge_runtime.errors import IderdlError
from edge_runtime.server.clients import Clients, ClientState, Writer
from edge_runtime.server.model_manager import LoadedModel, ModelManager
from edge_runtime.server.runner import RUNS_AT_ONCE, Runner, lane_of, slice_rows, window_cost
from edge_runtime.server.situation import Pushed
from edge_runtime.server.telemetry import Metrics, log
from edge_runtime.tracking.tracker import Windowed
from edge_runtime.updates import Updates
from edge_runtime.wire.generated import recognition as pb

_MIN_MESSAGE_ROWS = 4  # what a message counts as in a batch, however empty


@dataclass(slots=True, eq=False)
class Queue:
    """One stream's messages that have yet to enter their tracks, wholly or in part."""

    client: ClientState
    on_reply: Callable[[], None]
    jobs: "deque[Job]" = field(default_factory=deque)
    number: int = field(default_factory=count().__next__)


class Job:
    """One message of updates, from when it is read until it has its reply."""

    def __init__(self, queue: Queue, message: pb.Updates) -> None:
        self.queue = queue
        self.message = message
        self.content = message.SerializeToString()
        self.source = message.source
        self.rows = len(message.track_ids)
        request = message.request
        self.options = request.ahead, request.reasons
        self.arrived = time.perf_counter()
        self.held_bytes = 0
        self.accepted = False
        self.writer: Writer | None = None
        self.slices: list[Updates] = []  # yet to be pushed
        self.parts: list[Answers | None] = []  # of the slices that have been
        self.repeats = 0  # how many of its first slices only build tracks again
        self.reply = b""  # a `TrackResponse`; joined end to end, several make one of them all


class Batcher:
    """Takes messages from the streams' queues, through their tracks and the model, to replies."""

    def __init__(
        self, models: ModelManager, runner: Runner, clients: Clients, metrics: Metrics
    ) -> None:
        self.unanswered = 0  # accepted messages
        self._models = models
        self._runner = runner
        self._clients = clients
        self._metrics = metrics
        self._loaded = models.current  # what the trackers have
        self._turns: OrderedDict[Queue, None] = OrderedDict()
        self._partly_pushed: dict[int, Job] = {}  # by lane; repeats get one to themselves
        self._loop = asyncio.get_running_loop()
        self._idle_workers: list[asyncio.Future[None]] = []
        self._last_remembered = asyncio.Event()  # set once the latest batch has been
        self._last_remembered.set()

    def submit(self, job: Job) -> None:
        job.queue.jobs.append(job)
        if job.queue not in self._turns:
            self._turns[job.queue] = None
            self._wake_worker()

    def withdraw(self, queue: Queue) -> None:
        """Drop the messages that have not been accepted. They have touched no track."""
        while queue.jobs and not queue.jobs[-1].accepted:
            queue.jobs.pop()
        if not queue.jobs:
            self._turns.pop(queue, None)

    def follow_swap(self) -> None:
        """Take up a new model, but between messages, so that each is answered by one."""
        if self._loaded is not self._models.current and not self._partly_pushed:
            self._loaded.users.discard(self)
            self._loaded = self._models.current
            self._loaded.users.add(self)
            self._clients.swap(self._loaded.model)

    async def run(self) -> None:
        self._loaded.users.add(self)
        try:
            await asyncio.gather(*(self._work() for _ in range(RUNS_AT_ONCE)))
        finally:
            self._loaded.users.discard(self)

    async def _work(self) -> None:
        while True:
            if batch := self._next_batch():
                if self._turns:
                    self._wake_worker()
                await self._answer(batch, self._loaded)
            if batch and self._turns:
                await asyncio.sleep(0)  # let the answers go out before the next batch
            else:
                self._idle_workers.append(self._loop.create_future())
                await self._idle_workers[-1]

    def _wake_worker(self) -> None:
        if self._idle_workers and not (worker := self._idle_workers.pop()).cancelled():
            worker.set_result(None)

    def _next_batch(self) -> list[Job]:
        """Whole messages that can share a run, or one that needs a run for its next slice."""
        self.follow_swap()
        batch: list[Job] = []
        room = 0
        for queue in list(self._turns):
            while queue.jobs:
                job = queue.jobs[0]
                if not batch:
                    room = self._slice_rows(job)
                elif job.options != batch[0].options or job.rows > room:
                    break
                if not job.accepted and not self._start(job):
                    break
                if batch and job.repeats:
                    break
                if job.slices:
                    batch.append(job)
                    room -= max(job.rows, len(job.slices[0].ended), _MIN_MESSAGE_ROWS)
                    self._turns.move_to_end(queue)
                if len(job.slices) > 1:
                    return batch
                queue.jobs.popleft()
                if job.repeats:
                    room = -1
            if not queue.jobs:
                del self._turns[queue]
            if batch and room <= 0:
                break
        return batch

    def _start(self, job: Job) -> bool:
        """Accept a message, or reply at once to a bad or resent one. False if it must wait."""
        client = job.queue.client
        size = self._slice_rows(job)
        if self._partly_pushed and self._must_wait(job, size):
            return False
        repeats = []
        if job.message.sequence:
            job.writer = client.replies.writer_of(job.queue.number, job.message, job.content)
            if kept := job.writer.kept.get(job.content):
                if kept.reply:
                    self._metrics.resent.inc()
                    job.reply = kept.reply
                    job.queue.on_reply()
                return bool(kept.reply)
            if job.message.sequence <= job.writer.last_sequence:
                repeats = self._rewind(job, job.writer)
            client.replies.reserve(job.writer, job.message, job.content)

        job.accepted = True
        self.unanswered += 1
        self._metrics.updates.inc(job.rows)
        client.recent_updates += job.rows
        features = len(self._loaded.schema.features)
        job.slices = [part for repeat in repeats for part in repeat.split(size, features)]
        job.repeats = len(job.slices)
        try:
            updates = self._loaded.codec.decode_updates(job.message)
        except IderdlError as error:
            self._refuse(job, self._loaded, str(error), "bad_message")
        else:
            job.slices += [updates] if job.rows <= size else updates.split(size, features)
        if len(job.slices) > 1 or job.repeats:
            lane = ~job.queue.number if job.repeats else lane_of(job.rows / size)
            self._partly_pushed[lane] = job
        return True

    def _must_wait(self, job: Job, size: int) -> bool:
        """For a swap, for a message of about its size, or for one of its source."""
        sources = {(other.queue.client, other.source) for other in self._partly_pushed.values()}
        return (
            self._loaded is not self._models.current
            or (job.rows > size and lane_of(job.rows / size) in self._partly_pushed)
            or (job.queue.client, job.source) in sources
        )

    def _rewind(self, job: Job, writer: Writer) -> list[Updates]:
        """A number is used again, so the source has restarted, and any repeats were no resends.

        They got kept replies and entered no track. Returns the updates that build again those
        that the earlier run went on to end.
        """
        undone = job.queue.client.replies.rewind(writer, job.message.sequence)
        ended = {name for each in undone for name in pb.Updates.FromString(each).ended_track_ids}
        if not ended:
            return []
        repeats = [Updates([], [], [], list(ended))]  # the earlier run may have begun them again
        for content in writer.kept:
            with suppress(IderdlError):  # it was refused, or made for another schema
                repeat = self._loaded.codec.decode_updates(pb.Updates.FromString(content))
                repeats.append(_only_tracks(ended, repeat))
        return repeats

    async def _answer(self, batch: list[Job], loaded: LoadedModel) -> None:
        """Push a batch into its tracks, run the model, and reply to each message that is done."""
        batch.sort(key=lambda job: id(job.queue.client))  # the order in which they are pushed
        first = batch[0]  # a message of several slices has its batches to itself
        position = len(first.parts)
        first.parts.append(None)
        try:
            # Nothing is awaited between taking a batch and pushing it, which keeps rows in order.
            pushed = self._push(batch, loaded)
            windowed = pushed.windowed
            options = first.options if position >= first.repeats else (0, 0)
            try:
                first.parts[position] = await self._recognize(windowed, loaded, *options)
            finally:
                self._clients.backlog.finish(pushed, first.parts[position])
            parts = [part for part in first.parts if part is not None]
            if len(parts) == len(first.parts) and not first.slices and not first.reply:
                self._reply_all(batch, loaded, Answers.concatenate(parts[first.repeats :]))
            if windows := len(windowed.windows):
                self._loop.call_soon(self._metrics.batch.observe, windows)
        except Exception as error:
            problem = str(error)
            if not isinstance(error, IderdlError):
                log.exception("a batch failed")
                problem = "the server failed, and has logged why"
            for job in batch:
                if not job.reply:
                    self._refuse(job, loaded, problem, "fault")

    async def _recognize(
        self, windowed: Windowed, loaded: LoadedModel, ahead: int, reasons: int
    ) -> Answers:
        """Batches run side by side, but reach the tracks' beliefs in the order of their pushes."""
        run = partial(self._runner.run_foreground, loaded)
        windows = len(windowed.windows)
        earlier = self._last_remembered
        own = self._last_remembered = asyncio.Event()
        outputs = None
        loaded.users.add(own)  # a swap may come between two runs
        try:
            try:
                infer = partial(loaded.model.infer, windowed.inputs)
                outputs = await run(infer, windows * window_cost(loaded.manifest))
            finally:
                if windowed.memories:
                    await earlier.wait()
                own.set()
                if outputs is None:
                    windowed.go_unanswered()
            answers = windowed.remember(loaded.model, outputs)
            explain = partial(
                windowed.explain, loaded.model, answers, outputs, ahead=ahead, reasons=reasons
            )
            if not ahead and not reasons:
                return explain()
            return await run(explain, windows * window_cost(loaded.manifest, ahead, reasons))
        finally:
            loaded.users.discard(own)

    def _push(self, batch: list[Job], loaded: LoadedModel) -> Pushed:
        by_client: dict[ClientState, list[tuple[str, Updates]]] = {}
        for job in batch:
            by_client.setdefault(job.queue.client, []).append((job.source, job.slices.pop(0)))
        if self._partly_pushed:
            lanes = self._partly_pushed.items()
            self._partly_pushed = {lane: job for lane, job in lanes if job.slices}
        parts = []
        for client, messages in by_client.items():
            ended = client.tracker.ended
            parts.append(client.tracker.push(messages))
            if client.tracker.ended > ended:
                self._metrics.ended.inc(client.tracker.ended - ended)
        in_order = [(client.situation, *each) for client, own in by_client.items() for each in own]
        pushed = Pushed(loaded.model, in_order, Windowed.concatenate(parts))
        self._clients.backlog.add(pushed)
        return pushed

    def _reply_all(self, batch: list[Job], loaded: LoadedModel, answers: Answers) -> None:
        messages = loaded.codec.encode_results(answers, [job.rows for job in batch])
        for job, results in zip(batch, messages, strict=True):
            self._reply(job, results)
        self._loop.call_soon(self._record, batch, answers.status.tobytes())  # after sending

    def _refuse(self, job: Job, loaded: LoadedModel, problem: str, cause: str) -> None:
        self._metrics.refusals.labels(cause).inc()
        results = loaded.codec.encode_refusal(job.rows, problem)
        self._reply(job, results)
        self._record([job], results.status)

    def _reply(self, job: Job, results: pb.Results) -> None:
        results.sequence = job.message.sequence
        job.reply = pb.TrackResponse(results=[results]).SerializeToString()
        if job.writer is not None:
            job.queue.client.replies.keep(job.writer, job.content, job.reply)
        self.unanswered -= 1
        job.queue.on_reply()

    def _record(self, jobs: list[Job], status: bytes) -> None:
        self._metrics.count_results(status)
        now = time.perf_counter()
        for job in jobs:
            self._metrics.latency.observe(now - job.arrived)

    def _slice_rows(self, job: Job) -> int:
        rows = slice_rows(window_cost(self._loaded.manifest, *job.options))
        return min(rows, job.queue.client.tracker.batch_rows)


def _only_tracks(names: set[str], updates: Updates) -> Updates:
    chosen = [name in names for name in updates.ids]
    return Updates(
        list(compress(updates.ids, chosen)),
        np.compress(chosen, updates.times),
        np.compress(chosen, updates.values, axis=0),
        [name for name in updates.ended if name in names],
    )
