"""Table 7, and the shipped networks beside converged least squares."""

from functools import partial
from pathlib import Path

import numpy as np

from scanside.samples import PAPER_TSL_MS
from scanside.t1rho.models import TRAINED_MODELS, SignalModel
from scanside.t1rho.options import T1rhoOptions
from scanside_train.served_models import serving
from scanside_train.t1rho.reproduction.report import Report, Row
from scanside_train.t1rho.reproduction.size import Size
from scanside_train.t1rho.reproduction.voxels import TIME_LISTS, TISSUE, Voxels, draw

# The paper's Table 7: MNAD in percent, NRMSR, and seconds for a number of voxels that it does not state.
_PUBLISHED = {
    "mono": {
        "nls": (3.65, 0.02, 37.48),
        "rnls": (3.69, 0.02, 32.83),
        "dl": (4.29, 0.03, 0.79),
        "hybrid": (3.70, 0.02, 4.94),
    },
    "stretched": {
        "nls": (6.18, 0.15, 41.9),
        "rnls": (6.27, 0.15, 37.75),
        "dl": (7.61, 0.18, 0.61),
        "hybrid": (6.32, 0.16, 4.17),
    },
    "biexp": {
        "nls": (16.19, 0.02, 11.73),
        "rnls": (16.36, 0.02, 11.16),
        "dl": (18.37, 0.02, 0.52),
        "hybrid": (16.47, 0.02, 2.48),
    },
}


def paper_voxels(model: SignalModel, size: Size) -> Voxels:
    """Returns voxels as in the paper's test: at its times, and even over its bounds."""
    return draw(model, PAPER_TSL_MS, T1rhoOptions(bounds="paper").bounds_for(model), size.voxels, size.seed)


def table7(report: Report, size: Size, paper_models: Path) -> None:
    """Adds each method's error and time beside the paper's. `paper_models` holds its trained networks."""
    report.section(
        "Table 7: the four methods",
        f"{size.voxels:,} unseen voxels, even over the paper's bounds (times on a log scale), at its times, "
        "with 2% noise. MNAD is in percent, and the mean over a model's relaxation parameters. NRMSR is the "
        "median. The paper states neither its noise, its distribution of values nor its number of voxels.",
    )
    rows: list[Row] = []
    for model in TRAINED_MODELS.values():
        voxels = paper_voxels(model, size)
        for method, published in _PUBLISHED[model.name].items():
            networks = (
                {"published": paper_models, "shipped": None} if method in ("dl", "hybrid") else {"": None}
            )
            # Simulated voxels have no neighbours, so only the in-voxel prior applies.
            options = {"spatial_weight": 0} if method == "rnls" else {}
            for network, folder in networks.items():
                with serving(folder):
                    maps, seconds = voxels.fit(method=method, bounds="paper", **options)
                ours = (voxels.mean_error(maps), float(np.median(maps["nrmsr"])), seconds)
                row: dict[str, str | float] = {"model": model.name, "method": method, "network": network}
                for measure, mine, theirs in zip(("MNAD", "NRMSR", "seconds"), ours, published, strict=True):
                    row |= {measure: mine, f"paper's {measure}": theirs}
                rows.append(row)
    report.table("table7", rows)


def shipped_networks(report: Report, size: Size) -> None:
    """Adds the error of `hybrid` and `dl` over that of least squares, for several lists of times."""
    ranges = ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in TISSUE.items())
    report.section(
        "The shipped networks beside converged least squares",
        f"{size.voxels:,} voxels with {ranges}, with 2% noise, fitted within the models' own bounds.",
    )
    rows: list[Row] = []
    with serving(None):
        for model in TRAINED_MODELS.values():
            for label, tsl_ms in TIME_LISTS.items():
                voxels = draw(model, tsl_ms, TISSUE, size.voxels, size.seed)
                fit = partial(voxels.fit, bounds=model.default_bounds)
                nls = voxels.errors(fit(method="nls", preset="relaxed")[0])
                hybrid, dl = (voxels.errors(fit(method=method)[0]) for method in ("hybrid", "dl"))
                rows += [
                    {"model": model.name, "times": label, "map": name, "nls MNAD": error}
                    | {"hybrid / nls": hybrid[name] / error, "dl / nls": dl[name] / error}
                    for name, error in nls.items()
                ]
    report.table("shipped", rows)
