"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_runtime.backends import BackendChoice
from edge_runtime.bundle import read_bundle
from edge_runtime.model import MAX_REASONS, Model

BundleArgument = Annotated[
    str,
    Argument(
        metavar="BUNDLE",
        envvar="IDERDL_BUNDLE",
        help="A bundle file, or `demo` for the built-in one.",
    ),
]
BackendOption = Annotated[
    BackendChoice,
    Option(
        "--backend",
        envvar="IDERDL_BACKEND",
        help="`auto` takes TensorRT where it works, and else the CPU.",
    ),
]
TrustedKeysOption = Annotated[
    list[Path] | None,
    Option(
        "--trusted-key",
        envvar="IDERDL_TRUSTED_KEY",
        help="Refuse a bundle that this public key did not sign. Repeat it to trust several.",
    ),
]
AheadOption = Annotated[
    int, Option("--ahead", min=0, max=3, help="Also predict the intention up to N steps ahead.")
]
ReasonsOption = Annotated[
    bool,
    Option("--reasons", help=f"Also name up to {MAX_REASONS} features that each answer rests on."),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
TlsOption = Annotated[
    Path | None,
    Option(
        "--tls",
        envvar="IDERDL_TLS",
        help="Use mutual TLS, with this folder from `edge-runtime certificates`.",
    ),
]
PlaintextOption = Annotated[
    bool,
    Option(
        "--allow-plaintext",
        envvar="IDERDL_ALLOW_PLAINTEXT",
        help="Permit unencrypted traffic beyond loopback.",
    ),
]
TilesOption = Annotated[
    str | None,
    Option(
        "--tiles",
        envvar="IDERDL_TILES",
        metavar="URL",
        help="A tile server for the map's background, such as https://HOST/{z}/{x}/{y}.png.",
    ),
]
DataArgument = Annotated[
    list[Path],
    Argument(
        metavar="DATA...", help="Tracks: tables, receivers' or loggers' files, or folders of them."
    ),
]
TableOption = Annotated[
    Path, Option("--out", help="The table to write: .csv, .tsv, .jsonl (or .gz), or .parquet.")
]


def open_model(bundle: str, backend: BackendChoice, trusted_keys: list[Path] | None) -> Model:
    return Model(read_bundle(bundle, trusted_keys=trusted_keys or ()), backend)
