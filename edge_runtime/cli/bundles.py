"""`inspect` and `compile`: the commands that need a bundle and no tracks."""

from collections.abc import Iterator
from typing import Any

import msgspec
import typer

from edge_runtime.bundle import Bundle, read_bundle
from edge_runtime.bundle.manifest import Manifest, TensorSpec
from edge_runtime.cli.options import BundleArgument, JsonOption, TrustedKeysOption
from edge_runtime.cli.running import printable
from edge_runtime.features import Feature
from edge_runtime.model import Model


class _Scores(msgspec.Struct):
    balanced_accuracy: float
    balanced_accuracy_interval: tuple[float, float]
    calibration_error: float
    set_coverage: float
    mean_set_size: float


class _Scored(msgspec.Struct):
    scores: _Scores


class _Unlabelled(msgspec.Struct):
    unlike_share: float


class _Quality(msgspec.Struct):
    """What is shown of the trainer's figures."""

    groups: int
    recognizer: _Scored
    memory: _Scored | None = None
    unlabelled: _Unlabelled | None = None


def inspect(
    bundle: BundleArgument, trusted_keys: TrustedKeysOption = None, as_json: JsonOption = False
) -> None:
    """Verify a bundle, and show a summary, its schema and its models."""
    contents = read_bundle(bundle, trusted_keys=trusted_keys or ())
    if as_json:
        described = {"identity": contents.identity, **msgspec.to_builtins(contents.manifest)}
        typer.echo(msgspec.json.format(msgspec.json.encode(described)))
    else:
        for line in _outline(_summary(contents, verified=bool(trusted_keys))):
            typer.echo(printable(line))


def compile_engines(bundle: BundleArgument, trusted_keys: TrustedKeysOption = None) -> None:
    """Build, check and cache a bundle's TensorRT engines, so that `serve` starts at once."""
    from edge_runtime.backends.cache import PlanCache, default_folder
    from edge_runtime.backends.tensorrt import find_provider

    contents = read_bundle(bundle, trusted_keys=trusted_keys or ())
    cache = PlanCache(default_folder(), must_store=True)
    Model(contents, find_provider(cache)).close()
    count = len(contents.models)
    typer.echo(f"{count} engines reproduce the reference outputs, and are kept in {cache.folder}")


def _summary(bundle: Bundle, *, verified: bool) -> dict[str, Any]:
    manifest = bundle.manifest
    schema = manifest.schema
    period, max_gap = schema.timing()
    features = {name: _feature(kind) for name, kind in schema.features.items()}
    for name, limit in manifest.change_limits.items():
        features[name] += f"; moves up to {limit.max:.4g} in {limit.seconds:g} s"
    models = {}
    for name, model in manifest.models.items():
        size = f"{len(bundle.models[name]) / 1000:,.0f} kB"
        models[name] = f"{_tensors(model.inputs)} -> {_tensors(model.outputs)}; {size}"
    return {
        "identity": bundle.identity,
        "format": manifest.format_version,
        "signature": "by a trusted key" if verified else "not checked (give --trusted-key)",
        "trained on": "the built-in simulator" if manifest.simulated else "a table of tracks",
        "labels": manifest.labels,
        **_quality(manifest.quality),
        "columns": f"id {schema.id}, time {_cell(schema.time)}, label {schema.label}",
        "window": f"{schema.window} steps, {period:g} s apart; "
        f"a track warms up again after {max_gap:g} s of silence",
        "memory": _memory(manifest),
        "features": features,
        "models": models | {name: f"left out: {why}" for name, why in manifest.omitted.items()},
    }


def _quality(quality: dict[str, Any]) -> dict[str, str]:
    """The main figures, of those that this bundle has. `--json` gives them all."""
    try:
        known = msgspec.convert(quality, _Quality)
    except msgspec.ValidationError:
        return {}
    scores = (known.memory or known.recognizer).scores
    low, high = scores.balanced_accuracy_interval
    unknown_kinds = "cannot be told from the labels, since it saw no unlabelled tracks"
    if known.unlabelled:
        share = known.unlabelled.unlike_share
        unknown_kinds = f"are unfamiliar if like {share:.0%} of the unlabelled tracks that it saw"
    return {
        "accuracy": f"{scores.balanced_accuracy:.1%} balanced ({low:.1%} to {high:.1%}), "
        f"on held-out folds of {known.groups:,} groups",
        "confidence": f"off by {scores.calibration_error:.3f}; a plausible set has "
        f"{scores.mean_set_size:.2f} labels, and holds the true one in "
        f"{scores.set_coverage:.0%}",
        "other kinds": unknown_kinds,
    }


def _memory(manifest: Manifest) -> str:
    if not manifest.memory:
        return "none: each answer rests on one window"
    from edge_runtime.tracking.memory import TrackMemory

    spans = _cell(manifest.memory.averaging.spans)
    size = TrackMemory(manifest).store.track_bytes
    return f"a belief, and averages over {spans} steps; {size:,} bytes a track"


def _tensors(tensors: dict[str, TensorSpec]) -> str:
    return ", ".join(f"{name} [{_cell(('n', *tensor.shape))}]" for name, tensor in tensors.items())


def _feature(feature: Feature) -> str:
    keys = msgspec.to_builtins(feature)
    return "; ".join([keys.pop("kind"), *(f"{key} {_cell(value)}" for key, value in keys.items())])


def _outline(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if isinstance(value, dict):
            yield indent + name
            yield from _outline(value, indent + "  ")
        else:
            yield f"{indent}{name:{width}}  {_cell(value)}"


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value)) or "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
