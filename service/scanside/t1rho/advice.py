"""The warnings of a fit: what the data could not give, and what to change."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from scanside.t1rho.counting import count_statuses
from scanside.t1rho.fitter import Fitter
from scanside.t1rho.kernels.reporting import UNDETERMINED_ERROR
from scanside.t1rho.models import SignalModel
from scanside.t1rho.noise.survey import Survey
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.ranks import median
from scanside.t1rho.regions import IS_DETERMINED, Maps, on_bound
from scanside.wording import region_title

_MANY_ON_BOUND, _MANY_STOPPED, _MANY_UNDETERMINED, _MANY_MISFIT = 0.15, 0.05, 0.25, 0.05
# Factors: of the measured σ over a given one, and of the network's time over that of least squares.
_MOST_SCATTER, _MOST_BIAS = 2, 1.1
_MANY_LEFT_OUT, _MOST_REGIONS_NAMED = 0.25, 8
# Why a region's voxels are left out, by the key that counts them.
_LEFT_OUT = {
    "not_fitted": "were not fitted",
    "failed": "failed",
    "undetermined": "are undetermined",
    "misfit": "do not follow the model",
    "misaligned": "moved between the images",
    "time_on_bound": "have their time on a bound",
    "outside_valid_ms": "lie outside valid_ms",
    "outliers": "are gross outliers",
}
# In σ. Under this, the floor of eight channels raises an image by over 7%.
_CLEAR_OF_ANY_FLOOR = 10
# After twice its time constant, a component has lost 86% of its signal.
_VISIBLE_TIME_CONSTANTS = 2


def advise(maps: Maps, counts: dict[str, int], survey: Survey, fitter: Fitter) -> list[str]:
    """The warnings about a fit as a whole. `counts` are those of its statuses."""
    warnings = [*_about_times(fitter, survey), *_about_options(survey, fitter)]
    if counts["failed"]:
        warnings.append(
            f"{counts['failed']} voxels failed (status 4), as happens where an image holds NaN or infinity. "
            "Their maps are NaN."
        )
    if counts["failed"] + counts["not_fitted"] == maps["status"].size:
        return ["No voxel could be fitted. Check that the images hold signal inside the mask.", *warnings]
    sample = {name: values.take(survey.tissue) for name, values in maps.items()}
    if sample["status"].size == 0:
        warnings.append(
            "No tissue stands clear of the noise. "
            "Check that the times are in the images' order, and noise_sigma if you gave it."
        )
        return warnings
    return [*warnings, *_about_tissue(sample, fitter, survey.sigma)]


def about_regions(regions: list[dict[str, Any]]) -> list[str]:
    """A warning for each of the summary's regions that lost over a quarter of its voxels, with the causes."""
    warnings = []
    depleted = [each for each in regions if each["counted"] < (1 - _MANY_LEFT_OUT) * each["voxels"]]
    for region in depleted[:_MOST_REGIONS_NAMED]:
        counts = region | region["status_counts"]
        causes = sorted((key for key in _LEFT_OUT if counts[key]), key=lambda key: -counts[key])
        warnings.append(
            f"Region {region_title(region)} leaves out {1 - region['counted'] / region['voxels']:.0%} of its "
            f"{region['voxels']} voxels: {', '.join(f'{counts[key]} {_LEFT_OUT[key]}' for key in causes)}. "
            "Its statistics may not stand for the whole region."
        )
    if others := len(depleted) - len(warnings):
        warnings.append(f"{others} more regions leave out over a quarter of their voxels. See their counts.")
    return warnings


def _about_times(fitter: Fitter, survey: Survey) -> Iterator[str]:
    model, distinct = max(fitter.models, key=lambda m: m.unknowns), sorted({*fitter.protocol.tsl_ms})
    if fitter.protocol.distinct == model.unknowns:
        yield (
            f"The {model.name} model has {model.unknowns} parameters and there are only {model.unknowns} "
            "distinct times, so the data cannot check it, and its parameters follow the noise. Acquire more "
            f"times{'' if model.unknowns == 2 else ', or choose a simpler model'}."
        )
    if survey.sigma is None and len(fitter.protocol) == fitter.models[0].unknowns:
        marked = "only air" if survey.air_energy else "no voxel"
        yield (
            "The noise cannot be estimated, because no time point is spare. So there are no standard errors, "
            f"and {marked} is marked as undetermined for its noise. Give noise_sigma."
        )
    if short := fitter.bounds[model].get("short_ms"):
        visible_ms = _VISIBLE_TIME_CONSTANTS * short[1]
        if distinct[1] > visible_ms:
            yield (
                f"These times cannot determine short_ms and long_fraction: a component of {short[0]:g} to "
                f"{short[1]:g} ms needs at least two times within {visible_ms:g} ms, and the list starts at "
                f"{distinct[0]:g} and {distinct[1]:g} ms. Add shorter times, raise the bounds of short_ms, "
                "or choose a simpler model."
            )


def _about_options(survey: Survey, fitter: Fitter) -> Iterator[str]:
    """Where the sample's own least-squares fit gainsays what the user chose to trust."""
    given = fitter.options.noise_sigma
    if given is not None and (survey.measured_sigma or 0) > _MOST_SCATTER * given:
        yield (
            f"noise_sigma is {given:g}, but the residuals scatter by about {survey.measured_sigma:.2g}. Air "
            "may pass for tissue, and standard errors are too small. Use the images' unit, or leave it out."
        )
    if survey.floor == "not_removable":
        remedy = "Use method=hybrid" if fitter.options.method == "dl" else "Give noise_sigma"
        yield f"This fit cannot remove the images' noise floor, so short times read high. {remedy}."
    if survey.faintest_snr < _CLEAR_OF_ANY_FLOOR:
        yield (
            "The noise floor could not be measured, since these images hold no plain air. In typical "
            f"tissue the faintest image is only {survey.faintest_snr:.0f} times the noise, so times may read "
            "several percent higher than in scans that have air. Send the images uncropped and unmasked, "
            "give noise_coils, or set noise=gaussian for the whole study."
        )
    if not 1 / _MOST_BIAS < survey.network_bias < _MOST_BIAS:
        yield (
            f"In typical tissue, the network's {fitter.names[0]} is {survey.network_bias:.2f} times that of "
            "least squares. Use method=hybrid."
        )


def _about_tissue(sample: Maps, fitter: Fitter, sigma: float | None) -> Iterator[str]:
    status, main = sample["status"], fitter.names[0]
    counts = count_statuses(status)
    if (share := counts["undetermined"] / status.size) > _MANY_UNDETERMINED:
        yield (
            f"{main} is undetermined (status 5) in {share:.0%} of the tissue. Check that the times are in "
            "the images' order and that they reach the tissue's own time; else use a simpler model, "
            "method=rnls, or labels for the fit of a region's mean."
        )
    if (share := counts["misfit"] / status.size) > _MANY_MISFIT:
        yield (
            f"The model does not fit {share:.0%} of the tissue (status 6). Look there in the images for "
            "banding, motion, or one image that is too dim or too bright; else choose a richer model."
        )
    if fitter.options.method != "dl" and (share := counts["stopped"] / status.size) > _MANY_STOPPED:
        yield f"{share:.0%} of the tissue stopped at the iteration cap (status 3). Choose a slower preset."
    determined = IS_DETERMINED.take(status).nonzero()[0]
    for name in fitter.names:
        for side, ends in zip(("lower", "upper"), on_bound(name, determined, sample, fitter), strict=False):
            if (share := np.count_nonzero(ends) / status.size) > _MANY_ON_BOUND:
                yield (
                    f"{name} ends on its {side} bound in {share:.0%} of the tissue, where it is a limit and "
                    "not a measurement. Widen it with bounds, or choose a model that the data support."
                )
    if sigma and determined.size and len(fitter.models) == 1 and fitter.options.method != "rnls":
        if len((model := fitter.models[0]).parameters) == model.main_times:
            return  # The statuses say as much.
        typical = [median(sample[name][determined]) for name in ("amplitude", *model.default_bounds)]
        for name in _beyond_reach(model, fitter.protocol, typical, sigma):
            yield (
                f"At these times and this noise, {name} cannot be determined in a typical tissue voxel: its "
                "standard error is over half its value. Add times near the component's own, or use a simpler "
                "model, method=rnls, or labels for the fit of a region's mean."
            )


def _beyond_reach(model: SignalModel, protocol: Protocol, typical: list[float], sigma: float) -> list[str]:
    """The parameters whose Cramér–Rao bound at `typical`, amplitude first, is over half their value."""
    amplitude, *values = typical
    solved = [parameter.to_solver(value) for parameter, value in zip(model.parameters, values, strict=True)]
    jacobian = model.jacobian(solved, protocol)
    information = jacobian @ jacobian.T + 1e-12 * np.eye(model.unknowns)
    errors = sigma * np.sqrt(np.abs(np.linalg.inv(information).diagonal()[1:]))
    return [
        parameter.name
        for parameter, value, error in zip(model.parameters, values, errors, strict=True)
        if error > UNDETERMINED_ERROR * amplitude * (1 if parameter.is_time else value)
    ]
