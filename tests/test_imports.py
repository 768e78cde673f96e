"""The base install has only the edge runtime's dependencies."""

import ast
import subprocess
import sys

from cloud_trainer.__main__ import CLOUD_MODULES
from tests.support.command import ROOT

CLOUD_ONLY = {"cloud_trainer", "scipy", *CLOUD_MODULES}
HEAVY = {
    "cryptography",
    "cuda",
    "grpc",
    "matplotlib",
    "numba",
    "onnxruntime",
    "pyarrow",
    "tensorrt_rtx",
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def test_the_edge_runtime_never_imports_the_trainer_or_its_libraries():
    imports = {
        (path.name, name)
        for path in (ROOT / "edge_runtime").rglob("*.py")
        for name in imported_by(path)
    }
    assert ("cpu.py", "onnxruntime") in imports
    assert {(file, name) for file, name in imports if name in CLOUD_ONLY} == set()


def test_the_command_starts_without_its_heavy_libraries():
    script = "import sys, edge_runtime.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert set(loaded) & (CLOUD_ONLY | HEAVY) == set()
