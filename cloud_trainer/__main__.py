"""The `cloud-trainer` command."""

import sys
from importlib.util import find_spec

from cloud_trainer.cli import app
from edge_runtime.cli.running import run

CLOUD_MODULES = (
    "filelock",
    "jinja2",
    "joblib",
    "lightgbm",
    "onnx",
    "onnxscript",
    "optuna",
    "pandas",
    "scipy",
    "sklearn",
    "tomli_w",
    "tomlkit",
    "torch",
)
# What each command needs of the `cloud` extra. Some are imported only after minutes of training.
NEEDS = {
    "schema": ("tomlkit",),
    **dict.fromkeys(["distill", "evaluate", "compare", "tune"], CLOUD_MODULES),
}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if missing := [name for name in NEEDS.get(command, ()) if find_spec(name) is None]:
        advice = "Install iderdl[cloud]; from a checkout: pip install '.[cloud]'"
        sys.exit(f"error: cloud-trainer {command} needs {', '.join(missing)}. {advice}")
    run(app)


if __name__ == "__main__":
    main()
