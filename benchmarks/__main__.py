"""`python -m benchmarks [AREA ...] [job=shim] [size=slice,whole] [case=biexp] [door=http]` prints Markdown.

The keywords narrow the area `matrix`, and imply it. A case is picked by a part of its name.
`overview` is the matrix's headline cases through every door, and takes a few minutes.
"""

import platform
import sys
import time
import traceback
import warnings
from importlib import import_module

from benchmarks.harness import Findings, compile_bytecode, own_process
from benchmarks.tables import print_comparisons, print_findings
from scanside.runtime.pool import usable_cores

AREAS = (
    "t1rho",
    "noise",
    "shim",
    "pulse",
    "motion",
    "cli",
    "http",
    "formats",
    "gateways",
    "console",
    "serving",
    "crowding",
    "training",
    "matrix",
)
OVERVIEW = {"size": ("slice", "whole"), "only_headlines": True}
KEYWORDS = ("job", "size", "case", "door")


def report(area: str, narrowed: dict[str, list[str]], findings: Findings) -> Findings:
    began = time.perf_counter()
    print(f"\n## {area}")
    try:
        module = import_module(f"benchmarks.{'matrix' if area == 'overview' else area}")
        warnings.simplefilter("ignore")  # Only now, since importing ismrmrd turns every warning on.
        if hasattr(module, "run"):
            print_comparisons(module.run(), findings)
        else:
            module.report(findings, **(OVERVIEW if area == "overview" else narrowed))
    except Exception as error:  # The other areas' figures are still worth having.
        traceback.print_exc()
        findings.failed.append(f"{area}: {error!r}")
    print(f"\nThis area took {time.perf_counter() - began:.0f} s.", flush=True)
    return findings


def main() -> None:
    pairs = [word.partition("=") for word in sys.argv[1:]]
    narrowed = {name: value.split(",") for name, equals, value in pairs if equals}
    areas = dict.fromkeys("matrix" if equals else name for name, equals, _ in pairs) or AREAS
    if unknown := {*areas} - {*AREAS, "gpu", "overview"} | {*narrowed} - {*KEYWORDS}:
        sys.exit(f"{min(unknown)} is unknown. The areas are {', '.join(AREAS)}.\n\n{__doc__}")
    print(f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}", flush=True)
    compile_bytecode()
    findings = Findings()
    for area in areas:
        with own_process() as fresh:  # So that no area inherits another's threads or heap.
            findings = fresh.submit(import_module(__spec__.name).report, area, narrowed, findings).result()
    print_findings(findings)
    sys.exit(bool(findings.failed))


if __name__ == "__main__":
    main()
