"""`python -m benchmarks [AREA ...]` prints each area's comparisons as a Markdown table."""

import pkgutil
import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Comparison
from scanside.runtime.pool import usable_cores


def amount(value: float, unit: str) -> str:
    if unit == "B":
        return f"{value / 1e6:.3g} MB" if value < 1e9 else f"{value / 1e9:.3g} GB"
    if unit == "s" and value < 1:
        return f"{value * 1e3:.3g} ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def row(result: Comparison) -> str:
    cost = result.ours / result.theirs
    if result.speedup_at_least is not None:
        ratio, met = f"{times(1 / cost)} faster", 1 / cost >= result.speedup_at_least
        target = f"≥ {times(result.speedup_at_least)}"
    elif result.cost_at_most is not None:
        ratio, met, target = times(cost), cost <= result.cost_at_most, f"≤ {times(result.cost_at_most)}"
    else:
        faster = result.unit == "s" and cost < 1
        ratio, met, target = f"{times(1 / cost)} faster" if faster else times(cost), True, ""
    ours, theirs = amount(result.ours, result.unit), amount(result.theirs, result.unit)
    verdict = target if met else f"{target}, missed"
    return f"| {result.what} | {ours} | {result.peer} | {theirs} | {ratio} | {verdict} |"


def report(area: str) -> None:
    module = import_module(f"benchmarks.{area}")
    if not hasattr(module, "run"):
        return
    print(f"\n## {area}\n\n| What | scanside | Against | Its figure | Ratio | Target |\n{'|---' * 6}|")
    for result in module.run():
        print(row(result), flush=True)


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    areas = sys.argv[1:] or [name for name in known if name not in ("__main__", "gpu")]
    if unknown := set(areas) - set(known):
        sys.exit(f"No benchmark named {', '.join(sorted(unknown))}.")
    if len(areas) == 1:
        report(areas[0])
        return
    print(f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}", flush=True)
    # One process each, so that no area inherits another's threads or heap.
    codes = [subprocess.run([sys.executable, "-m", "benchmarks", area]).returncode for area in areas]
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
