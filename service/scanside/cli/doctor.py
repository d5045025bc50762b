"""`scanside doctor`: checks an installation, its device, and a known answer for each job."""

import platform
from argparse import ArgumentParser
from collections.abc import Callable
from importlib.metadata import version

import numpy as np

import scanside
from scanside.errors import ScansideError, SetupError
from scanside.jobs.catalog import JOBS
from scanside.runtime.memory import in_mib, memory_budget_bytes
from scanside.runtime.pool import shared_pool
from scanside.serving.models import load_models
from scanside.serving.tls import server_context
from scanside.settings import settings


def command(parser: ArgumentParser, arguments: list[str]) -> None:
    """`doctor` as a command, which takes no arguments."""
    parser.parse_args(arguments)
    doctor()


def doctor() -> None:
    """Prints one line a check, and raises if any failed."""
    checks: dict[str, Callable[[], str]] = {
        "software": _software,
        "settings": _settings,
        "site": _site,
        "models": _models,
        "gpu": _gpu,
        **{name: job.check_known_answer for name, job in JOBS.items()},
    }
    failed = []
    for name, check in checks.items():
        try:
            print(f"ok      {name:9}{check()}", flush=True)
        except Exception as error:  # A broken installation can fail in any way, and that is the finding.
            cause = error if isinstance(error, ScansideError) else f"{type(error).__name__}: {error}"
            print(f"FAILED  {name:9}{cause}", flush=True)
            failed.append(name)
    if failed:
        raise SetupError(f"These checks failed: {', '.join(failed)}.")


def _software() -> str:
    import onnxruntime

    return (
        f"scanside {scanside.__version__}, Python {platform.python_version()}, NumPy {np.__version__}, "
        f"numba {version('numba')}, ONNX Runtime {onnxruntime.__version__}"
    )


def _settings() -> str:
    return (
        f"device {settings().device}, {shared_pool().threads} threads, "
        f"{in_mib(memory_budget_bytes())} for requests, TLS {'on' if server_context() else 'off'}"
    )


def _site() -> str:
    """Also the scanner's convention, which no known answer can check."""
    from scanside.gateways.site import read_site

    path, order = settings().site, settings().channel_order
    doors = read_site(path) if path else None
    facts = [f"weights {'conjugated' if settings().conjugate_weights else 'not conjugated'}"]
    facts.append(
        f"channels in the order {', '.join(map(str, order))}" if order else "channels as in the maps"
    )
    facts.append(f"DICOM on port {doors.dicom.port}" if doors and doors.dicom else "no DICOM node")
    facts.append(f"MRD on port {doors.mrd.port}" if doors and doors.mrd else "no MRD server")
    return ", ".join(facts)


def _models() -> str:
    return f"\n{'':17}".join(
        f"{model.identity} ({model.source}) on {model.device}" for model in load_models()
    )


def _gpu() -> str:
    from scanside.runtime.device import gpu_index
    from scanside.runtime.gpu.probe import gpu_problem
    from scanside.t1rho.fit import warm_up
    from scanside.t1rho.gpu.choice import refuse_after_fault

    if (index := gpu_index()) is None:
        return "not used" if settings().device == "cpu" else f"not used: {gpu_problem(0)}"
    warm_up()
    refuse_after_fault(index)
    return f"cuda:{index} agrees with the CPU on known signals of each model"
