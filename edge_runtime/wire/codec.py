"""Messages to arrays, and back."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import ArrayLike

from edge_runtime.answers import ANSWERED, Answers, Status, is_answered
from edge_runtime.arrays import Array, Floats
from edge_runtime.errors import DataError
from edge_runtime.features import Number
from edge_runtime.model import Model
from edge_runtime.updates import Updates
from edge_runtime.wire import MAX_ID_LENGTH, MAX_REPLY_BYTES, MAX_ROWS
from edge_runtime.wire.generated import recognition as pb

M = TypeVar("M", bound=Message)

FLOAT32 = np.dtype("<f4")
FLOAT64 = np.dtype("<f8")
INT32 = np.dtype("<i4")
UINT8 = np.dtype("u1")
_UNANSWERED = bytes(status for status in Status if status not in ANSWERED)
_FRAMING_BYTES = 64  # a reply's sequence, tags and lengths


class TooLargeError(DataError):
    """A message past one of the wire's limits."""


class Codec:
    """A server's side of the wire, for one model. What does not fit the model is a `DataError`."""

    def __init__(self, model: Model, instance: int) -> None:
        self._model = model
        self._schema = schema = model.manifest.schema
        meanings = [  # of a client's values
            (name, kind.unit if isinstance(kind, Number) else kind.as_measured())
            for name, kind in schema.features.items()
        ]
        self._fingerprint = hashlib.sha256(msgspec.json.encode(meanings)).hexdigest()[:12]
        # Updates must match the features' fingerprint, and whole windows the rest too.
        self.layout = f"{self._fingerprint}/{schema.window}x{float(schema.timing()[0])}"
        self._identity = model.bundle.identity
        header = pb.Results(model=self._identity, labels=model.manifest.labels, instance=instance)
        self._header = header.SerializeToString()

    def decode_updates(self, message: pb.Updates) -> Updates:
        count = len(message.track_ids)
        self._check(message.request, count)
        ended = message.ended_track_ids
        check_rows(len(ended))
        if len(message.source) > MAX_ID_LENGTH:
            raise DataError(f"a source's name may have {MAX_ID_LENGTH} characters")
        times = unpack("times", message.times, FLOAT64, count)
        values = unpack("values", message.values, FLOAT32, count, len(self._schema.features))
        places = message.positions
        positions = unpack("positions", places, FLOAT64, count, 2) if places else None
        return Updates(message.track_ids[:], times, values, ended[:], positions)

    def decode_windows(self, message: pb.Windows) -> Floats:
        content = message.values
        shape = self._schema.window, len(self._schema.features)
        count = len(content) // (math.prod(shape) * FLOAT32.itemsize)
        self._check(message.request, count)
        if message.request.layout not in ("", self._fingerprint, self.layout):
            raise self._outdated("another window or period")
        return unpack("values", content, FLOAT32, count, *shape)

    def encode_results(self, answers: Answers, counts: Sequence[int]) -> Iterator[pb.Results]:
        """Cut the answers into messages of `counts` rows. Only answered rows fill the columns."""
        statuses = answers.status.tobytes()
        if _count_answered(statuses) < len(statuses):
            answers = answers[answers.answered]
        end = 0
        filled = slice(0, 0)
        for count in counts:
            end += count
            status = statuses[end - count : end]
            filled = slice(filled.stop, filled.stop + _count_answered(status))
            results = pb.Results.FromString(self._header)
            results.status = status
            results.probabilities = pack(answers.probabilities[filled], FLOAT32)
            results.plausible = answers.plausible[filled].tobytes()
            if answers.ahead is not None:
                results.ahead = pack(answers.ahead[filled], FLOAT32)
            if answers.reasons is not None:
                results.reasons = pack(answers.reasons[filled], INT32)
            yield results

    def encode_refusal(self, rows: int, problem: str) -> pb.Results:
        results = pb.Results.FromString(self._header)
        results.status = bytes([Status.INVALID]) * rows
        results.problem = problem
        return results

    def reply_bytes(self, rows: int, ahead: int, reasons: int) -> int:
        """The most that the reply to so many rows can take."""
        row_bytes = answer_bytes(len(self._model.manifest.labels), ahead, reasons)
        return len(self._header) + _FRAMING_BYTES + rows * row_bytes

    def _check(self, request: pb.Request, rows: int) -> None:
        if request.layout.partition("/")[0] not in ("", self._fingerprint):
            raise self._outdated("other features")
        self._model.check_request(ahead=request.ahead, reasons=request.reasons)
        check_rows(rows)
        if (size := self.reply_bytes(rows, request.ahead, request.reasons)) > MAX_REPLY_BYTES:
            raise TooLargeError(
                f"a reply may have {MAX_REPLY_BYTES:,} bytes, and this one could take {size:,}: "
                "send fewer rows in a message"
            )

    def _outdated(self, difference: str) -> DataError:
        return DataError(
            f"the server now has bundle {self._identity}, with {difference}: describe it again"
        )


def decode_results(message: pb.Results, request: pb.Request) -> Answers:
    """The answers, with a row for every update."""
    statuses = message.status
    rows = _count_answered(statuses)
    labels = len(message.labels)
    ahead = reasons = None
    if request.ahead:
        ahead = unpack("ahead", message.ahead, FLOAT32, rows, request.ahead, labels)
    if request.reasons:
        reasons = unpack("reasons", message.reasons, INT32, rows, request.reasons)
    filled = Answers(
        np.frombuffer(statuses.translate(None, _UNANSWERED), UINT8),
        unpack("probabilities", message.probabilities, FLOAT32, rows, labels),
        unpack("plausible", message.plausible, UINT8, rows, labels).view(bool),
        ahead,
        reasons,
    )
    if rows == len(statuses):
        return filled
    status = np.frombuffer(statuses, UINT8)
    answered = is_answered(status)
    return filled.scatter(status, np.where(answered, answered.cumsum() - 1, -1))


def answer_bytes(labels: int, ahead: int, reasons: int) -> int:
    """What one answered row takes in a reply."""
    return 1 + labels + FLOAT32.itemsize * labels * (1 + ahead) + INT32.itemsize * reasons


def parse(kind: type[M], content: bytes) -> M:
    try:
        return kind.FromString(content)
    except DecodeError as error:
        raise DataError(f"that is no {kind.DESCRIPTOR.full_name} message") from error


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise TooLargeError(f"a message may have {MAX_ROWS:,} rows, not {rows:,}")


def pack(array: ArrayLike, dtype: np.dtype[np.generic]) -> bytes:
    return np.asarray(array, dtype).tobytes()


def unpack(name: str, column: bytes, dtype: np.dtype[np.generic], *shape: int) -> Array:
    expected = math.prod(shape) * dtype.itemsize
    if len(column) != expected:
        raise DataError(
            f"`{name}` has {len(column):,} bytes, but {dtype.name} {list(shape)} takes {expected:,}"
        )
    return np.ndarray(shape, dtype, column)


def _count_answered(statuses: bytes) -> int:
    """On bytes, because for a lone update one NumPy call costs more than all of this."""
    return len(statuses.translate(None, _UNANSWERED))
