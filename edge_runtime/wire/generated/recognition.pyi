# Generated from protos/iderdl/v1/recognition.proto by tools/generate_protos.py. Do not edit.
# mypy: ignore-errors
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_OK: _ClassVar[Status]
    STATUS_UNFAMILIAR: _ClassVar[Status]
    STATUS_WARMING_UP: _ClassVar[Status]
    STATUS_STALE: _ClassVar[Status]
    STATUS_INVALID: _ClassVar[Status]
    STATUS_OVER_LIMIT: _ClassVar[Status]
STATUS_OK: Status
STATUS_UNFAMILIAR: Status
STATUS_WARMING_UP: Status
STATUS_STALE: Status
STATUS_INVALID: Status
STATUS_OVER_LIMIT: Status

class TrackRequest(_message.Message):
    __slots__ = ("updates",)
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    updates: _containers.RepeatedCompositeFieldContainer[Updates]
    def __init__(self, updates: _Optional[_Iterable[_Union[Updates, _Mapping]]] = ...) -> None: ...

class TrackResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[Results]
    def __init__(self, results: _Optional[_Iterable[_Union[Results, _Mapping]]] = ...) -> None: ...

class Updates(_message.Message):
    __slots__ = ("source", "sequence", "received", "track_ids", "times", "values", "ended_track_ids", "request", "positions")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    TRACK_IDS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    ENDED_TRACK_IDS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    source: str
    sequence: int
    received: int
    track_ids: _containers.RepeatedScalarFieldContainer[str]
    times: bytes
    values: bytes
    ended_track_ids: _containers.RepeatedScalarFieldContainer[str]
    request: Request
    positions: bytes
    def __init__(self, source: _Optional[str] = ..., sequence: _Optional[int] = ..., received: _Optional[int] = ..., track_ids: _Optional[_Iterable[str]] = ..., times: _Optional[bytes] = ..., values: _Optional[bytes] = ..., ended_track_ids: _Optional[_Iterable[str]] = ..., request: _Optional[_Union[Request, _Mapping]] = ..., positions: _Optional[bytes] = ...) -> None: ...

class Windows(_message.Message):
    __slots__ = ("values", "request")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    request: Request
    def __init__(self, values: _Optional[bytes] = ..., request: _Optional[_Union[Request, _Mapping]] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("layout", "ahead", "reasons")
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    layout: str
    ahead: int
    reasons: int
    def __init__(self, layout: _Optional[str] = ..., ahead: _Optional[int] = ..., reasons: _Optional[int] = ...) -> None: ...

class Results(_message.Message):
    __slots__ = ("sequence", "model", "labels", "status", "probabilities", "plausible", "ahead", "reasons", "problem", "instance")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    PLAUSIBLE_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    REASONS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    model: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    status: bytes
    probabilities: bytes
    plausible: bytes
    ahead: bytes
    reasons: bytes
    problem: str
    instance: int
    def __init__(self, sequence: _Optional[int] = ..., model: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., status: _Optional[bytes] = ..., probabilities: _Optional[bytes] = ..., plausible: _Optional[bytes] = ..., ahead: _Optional[bytes] = ..., reasons: _Optional[bytes] = ..., problem: _Optional[str] = ..., instance: _Optional[int] = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ("count", "intention", "seed", "start")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    INTENTION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    count: int
    intention: str
    seed: int
    start: int
    def __init__(self, count: _Optional[int] = ..., intention: _Optional[str] = ..., seed: _Optional[int] = ..., start: _Optional[int] = ...) -> None: ...

class GeneratedWindows(_message.Message):
    __slots__ = ("model", "start", "labels", "values")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    model: str
    start: int
    labels: bytes
    values: bytes
    def __init__(self, model: _Optional[str] = ..., start: _Optional[int] = ..., labels: _Optional[bytes] = ..., values: _Optional[bytes] = ...) -> None: ...

class TrackState(_message.Message):
    __slots__ = ("track_id", "source", "intention", "start", "time", "confidence", "unfamiliar", "latitude", "longitude")
    TRACK_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    INTENTION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    UNFAMILIAR_FIELD_NUMBER: _ClassVar[int]
    LATITUDE_FIELD_NUMBER: _ClassVar[int]
    LONGITUDE_FIELD_NUMBER: _ClassVar[int]
    track_id: str
    source: str
    intention: str
    start: float
    time: float
    confidence: float
    unfamiliar: float
    latitude: float
    longitude: float
    def __init__(self, track_id: _Optional[str] = ..., source: _Optional[str] = ..., intention: _Optional[str] = ..., start: _Optional[float] = ..., time: _Optional[float] = ..., confidence: _Optional[float] = ..., unfamiliar: _Optional[float] = ..., latitude: _Optional[float] = ..., longitude: _Optional[float] = ...) -> None: ...

class ListTracksRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class TrackList(_message.Message):
    __slots__ = ("tracks",)
    TRACKS_FIELD_NUMBER: _ClassVar[int]
    tracks: _containers.RepeatedCompositeFieldContainer[TrackState]
    def __init__(self, tracks: _Optional[_Iterable[_Union[TrackState, _Mapping]]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("kind", "track")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        EPISODE_BEGAN: _ClassVar[Event.Kind]
        TRACK_ENDED: _ClassVar[Event.Kind]
    EPISODE_BEGAN: Event.Kind
    TRACK_ENDED: Event.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TRACK_FIELD_NUMBER: _ClassVar[int]
    kind: Event.Kind
    track: TrackState
    def __init__(self, kind: _Optional[_Union[Event.Kind, str]] = ..., track: _Optional[_Union[TrackState, _Mapping]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("instance", "of_feeds", "of_own")
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    OF_FEEDS_FIELD_NUMBER: _ClassVar[int]
    OF_OWN_FIELD_NUMBER: _ClassVar[int]
    instance: int
    of_feeds: int
    of_own: int
    def __init__(self, instance: _Optional[int] = ..., of_feeds: _Optional[int] = ..., of_own: _Optional[int] = ...) -> None: ...

class EventsRequest(_message.Message):
    __slots__ = ("after",)
    AFTER_FIELD_NUMBER: _ClassVar[int]
    after: Cursor
    def __init__(self, after: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...

class EventBatch(_message.Message):
    __slots__ = ("events", "missed", "cursor")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    missed: int
    cursor: Cursor
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., missed: _Optional[int] = ..., cursor: _Optional[_Union[Cursor, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("model", "backend", "labels", "features", "window", "layout", "manifest_json", "limits")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_JSON_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    model: str
    backend: str
    labels: _containers.RepeatedScalarFieldContainer[str]
    features: _containers.RepeatedScalarFieldContainer[str]
    window: int
    layout: str
    manifest_json: str
    limits: Limits
    def __init__(self, model: _Optional[str] = ..., backend: _Optional[str] = ..., labels: _Optional[_Iterable[str]] = ..., features: _Optional[_Iterable[str]] = ..., window: _Optional[int] = ..., layout: _Optional[str] = ..., manifest_json: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("message_bytes", "rows", "id_length", "unanswered", "tracks", "streams", "generated")
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ID_LENGTH_FIELD_NUMBER: _ClassVar[int]
    UNANSWERED_FIELD_NUMBER: _ClassVar[int]
    TRACKS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    GENERATED_FIELD_NUMBER: _ClassVar[int]
    message_bytes: int
    rows: int
    id_length: int
    unanswered: int
    tracks: int
    streams: int
    generated: int
    def __init__(self, message_bytes: _Optional[int] = ..., rows: _Optional[int] = ..., id_length: _Optional[int] = ..., unanswered: _Optional[int] = ..., tracks: _Optional[int] = ..., streams: _Optional[int] = ..., generated: _Optional[int] = ...) -> None: ...
