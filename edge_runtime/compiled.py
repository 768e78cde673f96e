"""Loops over rows, compiled by Numba on their first use and then kept on disk."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])
Record = Any  # one element of a structured array, whose fields compiled code takes as attributes

# Under this error model, dividing by 0 gives infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True}


def compiled(function: F) -> F:
    """For a function that Python calls. It may call `inlined` ones from its own folder."""
    # Numba notices an edit only to the function's own file, so the name stands for the others.
    function.__qualname__ += _checksum(Path(function.__code__.co_filename).parent)
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder can be written, so each process compiles it anew
        return cast(F, numba.njit(**_OPTIONS)(function))


def inlined(function: F) -> F:
    """For a function that only compiled ones call."""
    wrappers: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function))


@cache
def _checksum(folder: Path) -> str:
    return f"_{zlib.crc32(b''.join(map(Path.read_bytes, sorted(folder.glob('*.py'))))):08x}"
