import os
import subprocess
import sys

from tests.support.command import ROOT

CALLER = """
from edge_runtime.compiled import compiled
from helper import factor

@compiled
def scaled(value):
    return factor() * value

print(scaled(7), len(scaled.stats.cache_hits))
"""
HELPER = """
from edge_runtime.compiled import inlined

@inlined
def factor():
    return {}
"""


def printed(folder, factor, **environment):
    (folder / "helper.py").write_text(HELPER.format(factor))
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, "-B", folder / "caller.py"]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_the_cache_is_used_until_a_file_beside_the_function_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    assert [printed(tmp_path, factor) for factor in (2, 2, 3)] == [
        ["14", "0"],
        ["14", "1"],
        ["21", "0"],
    ]


def test_with_nowhere_to_write_it_still_runs(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    blocked = tmp_path / "__pycache__"
    blocked.write_text("a file, so that not even root can make the folder")
    nowhere = dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert printed(tmp_path, 2, **nowhere) == ["14", "0"]
