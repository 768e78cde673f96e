"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR

from edge_runtime.errors import OutputError


def is_folder(path: Path) -> bool:
    """Raises where the path cannot be looked at, which `Path.is_dir` hides from Python 3.14 on."""
    try:
        return S_ISDIR(path.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block ends well."""
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        with writing_to(path):
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def check_output(path: Path, inputs: Iterable[Path] = (), suffixes: Sequence[str] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is also an input.

    With `suffixes`, its name must end in one of them.
    """
    with writing_to(path):
        if is_folder(path):
            raise OutputError(f"cannot write {path}: it is a folder")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise OutputError(f"{path} is also an input, and would be lost; choose another name")
    if suffixes and path.suffix.lower() not in suffixes:
        raise unknown_format(path, suffixes)
    if not path.parent.is_dir():
        raise OutputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise OutputError(f"cannot write {path}: permission denied")


def unknown_format(path: Path, suffixes: Sequence[str]) -> OutputError:
    return OutputError(
        f"cannot tell which format to write {path} in; end its name in one of {', '.join(suffixes)}"
    )
