"""Which files the paths on a command line stand for, and what their names say."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from edge_runtime.errors import DataError
from edge_runtime.files import is_folder

DELIMITED = {".csv": ",", ".tsv": "\t"}
JSON = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
TABLE_FORMATS = (*DELIMITED, *JSON, *PARQUET)

_MAYBE_FORMATS = (".json", ".igc", ".gpx", ".sbs", ".txt", ".log")
_LABEL_KEYS = ("label", "class", "intention", "intent", "activity", "behaviour", "behavior")
_DATE = r"((19|20)\d\d([-_./]\d\d){1,3}|(19|20)\d{6}|\d\d[-_.]\d\d[-_.]\d{4})([T _][\d:.-]+Z?)?"

log = logging.getLogger(__name__)


class TableFile(NamedTuple):
    path: Path
    in_folder: bool  # found by searching a folder, not named by the user
    recording: str  # the track id of a file that has no id column, such as "walking/day1"
    folders: str  # those that may name its label, such as "walking/2024-03-14"
    flight: str  # the track id of a flight log: its bare name, unless another file has that too
    content: bytes | None = None  # in the file's place, for a part of a stream

    @property
    def label(self) -> str | None:
        """The value of a `label=` folder, or else the nearest plain folder. A date is neither."""
        named = [value for key, value in self.partitions.items() if key.lower() in _LABEL_KEYS]
        named = [value for value in named if not re.fullmatch(_DATE, value)]
        undated = re.sub(f"(?<![^/]){_DATE}(?![^/])", "", self.folders)
        plain = [name for name in undated.split("/") if name and "=" not in name]
        return next(reversed(plain + named), None)

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that folders named `key=value` give, as Hive and Spark write them."""
        pairs = (name.split("=", 1) for name in _absolute(self.path).parent.parts if "=" in name)
        return {
            unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
            for key, value in pairs
        }


def compression_of(path: Path) -> str | None:
    return {".gz": "gzip", ".zst": "zstd"}.get(path.suffix.lower())


def format_of(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def find_files(paths: Iterable[str | Path]) -> list[TableFile]:
    """Files in the order given, each once. A folder stands for the tables below it, by name."""
    found: dict[Path, tuple[Path, bool]] = {}
    given_paths = list(map(Path, paths))
    for given in given_paths:
        try:
            for path in _tables_below(given) if is_folder(given) else [given]:
                if path.exists() and not path.is_file():
                    raise DataError(f"{path} is a pipe or a device: save it to a file first")
                if not path.stat().st_size:
                    raise DataError(f"{path} is empty")
                found.setdefault(path.resolve(), (path, path != given))
        except OSError as error:
            raise DataError(f"cannot read {error.filename or given}: {error.strerror}") from error
    if not found:
        raise DataError("no file of tracks was given")
    root = os.path.commonpath([_absolute(path).parent.parent for path, _ in found.values()])
    top = Path(os.path.commonpath(list(map(_absolute, given_paths))))
    names = Counter(_uncompressed(path).stem for path, _ in found.values())
    files = []
    for path, in_folder in found.values():
        recording = _uncompressed(_absolute(path)).relative_to(root).with_suffix("")
        folder = _absolute(path).parent
        folders = folder.relative_to(top).as_posix() if top in folder.parents else folder.name
        flight = recording.name if names[recording.name] == 1 else recording.as_posix()
        files.append(TableFile(path, in_folder, recording.as_posix(), folders, flight))
    return files


def _tables_below(folder: Path) -> list[Path]:
    files = sorted(_visible_files(folder))
    tables = [path for path in files if format_of(path) in TABLE_FORMATS or _is_a_format(path)]
    if not tables:
        raise DataError(f"{folder} holds no .csv, .tsv, .jsonl or .parquet file, and no flight log")
    if others := sorted(set(files) - set(tables)):
        log.info("left out %d file(s) not named as tables, such as %s", len(others), others[0])
    return tables


def _is_a_format(path: Path) -> bool:
    from edge_runtime.formats.opening import format_in  # which imports this module

    return format_of(path) in _MAYBE_FORMATS and path.is_file() and bool(format_in(path))


def _visible_files(folder: Path) -> Iterator[Path]:
    paths = list(folder.iterdir())
    is_partitioned = "=" in folder.name or any("=" in path.name and path.is_dir() for path in paths)
    hidden = r"\.|_[^=]*$" if is_partitioned else r"\."  # Spark keeps its logs beside the data
    for path in paths:
        if not re.match(hidden, path.name):
            yield from _visible_files(path) if is_folder(path) else [path]


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if compression_of(path) else path


def _absolute(path: Path) -> Path:
    # Not resolve(): a link in a label's folder has that folder's label, wherever it points.
    return Path(os.path.normpath(path.absolute()))
