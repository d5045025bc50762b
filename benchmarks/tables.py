"""Figures and Markdown tables."""

from benchmarks.harness import Comparison, Findings

_WORST_SHOWN = 5


def amount(value: float, unit: str) -> str:
    if unit == "B":
        return f"{value / 1e6:.3g} MB" if value < 999.5e6 else f"{value / 1e9:.3g} GB"
    if unit == "s" and value < 0.9995:
        return f"{value * 1e3:.3g} ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}".rstrip()


def times(ratio: float) -> str:
    if ratio < 0.1:
        return f"1/{1 / ratio:,.0f}" if ratio else "0×"
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def print_head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_comparisons(results, findings: Findings) -> None:
    print_head("What", "scanside", "Against", "Its figure", "Ratio", "Target")
    for result in results:
        ratio, target, met = _judged(result)
        ours, theirs = (
            amount(value, result.unit) + ("" if peak is None else f", {amount(round(peak, -5), 'B')}")
            for value, peak in zip((result.ours, result.theirs), result.peaks, strict=True)
        )
        print_row(result.what, ours, result.peer, theirs, ratio, target if met else f"{target}, missed")
        if not met:
            findings.missed.append(f"{result.what}, against {result.peer}: {ratio}, not {target}")


def _judged(result: Comparison) -> tuple[str, str, bool]:
    cost = result.ours / result.theirs
    if result.speedup_at_least is not None:
        met = 1 / cost >= result.speedup_at_least
        return f"{times(1 / cost)} faster", f"≥ {times(result.speedup_at_least)}", met
    if result.cost_at_most is not None:
        return times(cost), f"≤ {times(result.cost_at_most)}", cost <= result.cost_at_most
    return f"{times(1 / cost)} faster" if result.unit == "s" and cost < 1 else times(cost), "", True


def print_findings(findings: Findings) -> None:
    if findings.ratios:
        print("\n## Worst ratios")
        print_head("Of", "Ratio", "Where")
    for kind in sorted({kind for kind, _, _ in findings.ratios}):
        ranked = sorted((ratio, where) for of, where, ratio in findings.ratios if of == kind)
        for place, (ratio, where) in enumerate(ranked[: -_WORST_SHOWN - 1 : -1]):
            print_row("" if place else kind, times(ratio), where)
    print("\n## Missed targets\n")
    print(*(f"- {line}" for line in findings.missed or ["None."]), sep="\n")
    if findings.failed:
        print("\n## Failed\n", *(f"- {line}" for line in findings.failed), sep="\n")
