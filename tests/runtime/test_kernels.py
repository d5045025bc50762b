import subprocess
import sys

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
