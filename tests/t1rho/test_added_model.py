"""A signal model added as one file and one line is fitted, and saved in every format, through every door."""

import subprocess
import sys
from pathlib import Path

# The options are made from the list of models as they are imported, so the line needs a new process.
SCRIPT = """
import sys, pytest
from scanside.t1rho.models import MODELS
from tests.t1rho.added import bent

MODELS["bent"] = bent.MODEL
sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", "tests/t1rho/added/doors.py"]))
"""


def test_a_new_model_needs_no_other_change():
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
