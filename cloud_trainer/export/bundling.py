"""Trained models into a bundle, with references on which every backend must agree with torch."""

import copy
from collections.abc import Callable

import msgspec
import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import Examples
from cloud_trainer.data.features import Columns, robust_scale, safe_std
from cloud_trainer.export.graphs import to_onnx
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import sample_within
from cloud_trainer.generator.student import Continuation, Generator
from cloud_trainer.memory.averages import averages_of
from cloud_trainer.memory.network import ShippedMemory
from cloud_trainer.memory.shortlist import Shortlist
from edge_runtime.bundle import Bundle, Reference
from edge_runtime.bundle.bundle import tensors_of
from edge_runtime.bundle.manifest import (
    CONTINUATION,
    GENERATOR,
    LOOK_AHEAD,
    MEMORY,
    RECOGNIZER,
    SHORTLIST,
    TRANSITIONS,
    Manifest,
    ModelSpec,
    Tolerance,
)
from edge_runtime.errors import TrainingError
from edge_runtime.model import Model

PROBABILITY = Tolerance(absolute=(2e-3,))
EVIDENCE = Tolerance(absolute=(1e-2,))  # of a log-probability
NOVELTY = Tolerance(absolute=(2e-3,), relative=2e-3)
VALUE_TOLERANCE = 2e-3  # of a feature's standard deviation

CANDIDATES = 256
TRACK_WINDOWS = 8  # of those in a row count as one track
REFERENCE_ROWS = 32
TRIALS = 24
PERTURBATION = 2e-5  # of each weight: over a hundred times float32's rounding


def start_bundle(
    run: Run, manifest: Manifest, modules: dict[str, nn.Module], examples: Examples
) -> Callable[[], Bundle]:
    """Begin to export the models. Returns a function that waits for them, and checks them.

    `manifest` gets the models' specs added. Of `examples`, only the means and deviations are used,
    to scale references and tolerances.
    """
    examples = sample_within(examples)
    absolute = VALUE_TOLERANCE * safe_std(examples.windows)
    values = Tolerance(absolute=tuple(absolute.tolist()), relative=1e-3)
    if isinstance(generator := modules.get(GENERATOR), Generator):
        # Another backend may round to the next point of a grid.
        absolute = absolute + 2 * generator.codec.resolution.steps.cpu()
    generated = Tolerance(absolute=tuple(absolute.tolist()), relative=1e-3)
    tolerances = {  # the slowest to export come first
        CONTINUATION: {"steps": generated},
        LOOK_AHEAD: {"ahead": PROBABILITY, "forecast": values},
        GENERATOR: {"windows": generated},
        MEMORY: {"evidence": EVIDENCE, "novelty": NOVELTY},
        RECOGNIZER: {"probabilities": PROBABILITY, "novelty": NOVELTY},
        SHORTLIST: {"promise": EVIDENCE},
        TRANSITIONS: {"transitions": PROBABILITY},
    }
    exports = {}
    for name in filter(modules.__contains__, tolerances):
        module = copy.deepcopy(modules[name]).cpu().requires_grad_(False)
        run.reseed(f"{name} inputs")
        inputs = _candidates(module, examples, manifest)
        exports[name] = run.start(_export, module, inputs, tolerances[name])

    def wait() -> Bundle:
        models = {}
        references = {}
        specs = {}
        for name in modules:
            models[name], references[name] = exports[name]()
            specs[name] = ModelSpec(
                inputs=tensors_of(references[name].inputs),
                outputs=tensors_of(references[name].outputs),
                tolerances=tolerances[name],
            )
        bundle = Bundle(msgspec.structs.replace(manifest, models=specs), models, references)
        Model(bundle, "onnxruntime").close()
        return bundle

    return wait


def _export(
    run: Run, module: nn.Module, inputs: dict[str, Tensor], tolerances: dict[str, Tolerance]
) -> tuple[bytes, Reference]:
    graph = to_onnx(module, inputs, list(tolerances))
    run.reseed("references")
    return graph, _steady_reference(module, inputs, tolerances)


def typical_values(examples: Examples) -> tuple[float, ...]:
    """Each feature's usual value at the end of a window."""
    return tuple(Columns(examples.schema).typical(examples.windows[:, -1]).tolist())


def _candidates(module: nn.Module, examples: Examples, manifest: Manifest) -> dict[str, Tensor]:
    """Synthetic inputs for a model."""
    if isinstance(module, ShippedMemory | Shortlist) and manifest.memory:
        windows = _random_walks(examples)
        elapsed = torch.where(torch.arange(CANDIDATES) % TRACK_WINDOWS == 0, torch.inf, 1.0)
        averages = averages_of(windows, elapsed, examples.schema, manifest.memory.averaging)
        return {"windows": windows, "averages": averages}
    if isinstance(module, Continuation):
        start = _random_walks(examples)[:, : module.generator.codec.overlap].contiguous()
        return {"start": start} | _candidates(module.generator, examples, manifest)
    if not isinstance(module, Generator):
        return {"windows": _random_walks(examples)}
    labels = torch.arange(CANDIDATES, dtype=torch.int32) % len(examples.names)
    return {"noise": torch.randn(CANDIDATES, *module.codec.shape), "label": labels}


def _random_walks(examples: Examples) -> Tensor:
    """Windows at the data's scale. Only its means and deviations go into them, never a row."""
    columns = Columns(examples.schema)
    steps = examples.schema.window
    continuous = columns.continuous(examples.windows)
    offsets = safe_std(continuous) * torch.randn(CANDIDATES, 1, columns.count)
    levels = continuous.mean((0, 1)) + offsets
    typical_change = robust_scale(columns.changes(continuous))
    changes = typical_change * torch.randn(CANDIDATES, steps, columns.count)
    categories = [
        torch.randint(size, (CANDIDATES, 1)).expand(-1, steps).float()
        for size in columns.categories.values()
    ]
    return columns.join(levels + changes.cumsum(1), categories)


@torch.no_grad()
def _steady_reference(
    module: nn.Module, candidates: dict[str, Tensor], tolerances: dict[str, Tolerance]
) -> Reference:
    """The candidates whose outputs hardly move when the arithmetic is perturbed.

    That leaves out those near a graph edge's threshold, an argmax tie or the turn of an angle,
    which another backend's rounding could tip over.
    """

    def outputs_of(model: nn.Module) -> dict[str, Tensor]:
        outputs = model(*candidates.values())
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return dict(zip(tolerances, outputs, strict=True))

    expected = outputs_of(module)
    steady = torch.ones(CANDIDATES, dtype=torch.bool)
    for _ in range(TRIALS):
        for name, got in outputs_of(_perturbed(module)).items():
            tolerance = tolerances[name]
            allowed = torch.tensor(tolerance.absolute) + tolerance.relative * expected[name].abs()
            near = (got - expected[name]).abs() <= allowed / 2
            steady &= near.reshape(CANDIDATES, -1).all(1)
    rows = steady.nonzero()[:REFERENCE_ROWS, 0]
    if not len(rows):
        raise TrainingError(
            "a trained model is too sensitive to rounding to be checked: lower its learning_rate"
        )
    return Reference(
        {name: values[rows].numpy() for name, values in candidates.items()},
        {name: values[rows].numpy() for name, values in expected.items()},
    )


def _perturbed(module: nn.Module) -> nn.Module:
    module = copy.deepcopy(module)
    for weight in module.parameters():
        weight.data *= 1 + PERTURBATION * torch.randn_like(weight)
    return module
