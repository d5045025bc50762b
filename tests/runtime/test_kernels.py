import os
import subprocess
import sys

import pytest

STEP = """
from scanside.runtime.kernels import inline

@inline
def step(x):
    return x * {factor}
"""
MAIN = """
from scanside.runtime.kernels import kernel
from steps import step

def variant(inner):
    @kernel
    def apply(x):
        return inner(x)
    return apply

apply = variant(step)
print(apply(5), "compiled" if apply.stats.cache_misses else "cached")
"""


def test_a_kernel_is_cached_until_a_step_in_another_file_changes(tmp_path):
    def run(factor):
        (tmp_path / "steps.py").write_text(STEP.format(factor=factor))
        return subprocess.check_output([sys.executable, "-B", "main.py"], cwd=tmp_path, text=True).strip()

    (tmp_path / "main.py").write_text(MAIN)
    assert [run(2), run(2), run(3)] == ["10 compiled", "10 cached", "15 compiled"]


TWO_SIGNATURES = """
from scanside.runtime.kernels import kernel

def double(x):
    return 2 * x

def start(*values):
    doubled = kernel(double)
    print(*map(doubled, values), len(doubled.stats.cache_misses), end="; ")
"""
DAMAGE = """
from pathlib import Path

def zero_the_middle(content):
    at = len(content) // 2
    return content[:at] + bytes(64) + content[at + 64:]

start(2, 0.25)
for pattern in ("*.nbi", "*.nbc"):
    for spoil in (lambda _: b"", lambda content: content[: len(content) // 2], zero_the_middle):
        for path in Path("cache").rglob(pattern):
            path.write_bytes(spoil(path.read_bytes()))
        start(2, 0.25)
start(2, 0.25)
first, second = sorted(Path("cache").rglob("*.nbc"))
second.write_bytes(first.read_bytes())
start(2, 0.25)
"""


def run_script(folder, text, **environment):
    (folder / "main.py").write_text(TWO_SIGNATURES + text)
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"} | environment
    command = [sys.executable, "-B", "main.py"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path):
    assert run_script(tmp_path, DAMAGE).stdout == "4 0.5 2; " * 7 + "4 0.5 0; 4 0.5 1; "


@pytest.mark.parametrize("fault", ["full", "unwritable"])
def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path, fault):
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
    if fault == "unwritable":  # A file in a folder's place stops even root.
        for name in ("cache", "__pycache__"):
            (tmp_path / name).touch()
    done = run_script(
        tmp_path, limit + "start(2, 0.25); start(0.25, 2)", XDG_CACHE_HOME="cache", HOME="cache"
    )
    assert done.stdout == "4 0.5 2; 0.5 4 2; "
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
