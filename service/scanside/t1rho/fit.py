"""T1ρ maps from a stack of images."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from scanside.errors import InputError, StoppedError
from scanside.runtime.blas import one_blas_thread
from scanside.runtime.device import solved_on_cpu
from scanside.runtime.networks import load_network
from scanside.runtime.pool import shared_pool
from scanside.runtime.run import Run
from scanside.t1rho import inputs, motion
from scanside.t1rho.advice import about_regions, advise
from scanside.t1rho.counting import count_statuses
from scanside.t1rho.fitter import Fitter, map_names
from scanside.t1rho.gpu import choice
from scanside.t1rho.layers import with_layers
from scanside.t1rho.models import TRAINED_MODELS
from scanside.t1rho.neighbours.fit import PooledFit, block_bytes
from scanside.t1rho.noise.neighbours import judge_by_size, mark_air, settle_misfit
from scanside.t1rho.noise.segments import LENGTH
from scanside.t1rho.noise.survey import survey
from scanside.t1rho.noise_model import Noise
from scanside.t1rho.one_decay import refuse_mixed_decays
from scanside.t1rho.options import T1rhoOptions
from scanside.t1rho.protocol import Protocol
from scanside.t1rho.regions import find_regions, summarise
from scanside.t1rho.status import Status
from scanside.t1rho.sweep import fit_tiles
from scanside.t1rho.tiles import TILE_VOXELS, FlatMaps, Stack, is_read_in_place

_TILE_BYTES_PER_VOXEL = 300
# One region over the whole volume: its positions, and its maps' values while they are sorted.
_REGION_BYTES_PER_VOXEL = 64


@dataclass(frozen=True)
class T1rhoFit:
    """The outcome of `fit`."""

    maps: dict[str, NDArray[Any]]
    """Each has the images' spatial shape. `status` and `model_choice` are uint8, the others float32."""
    summary: dict[str, Any]
    """Ready for JSON."""
    images: NDArray[Any]
    """As they were fitted: without the skipped ones, and corrected for motion."""


def fit(
    images: NDArray[Any],
    protocol: Protocol | ArrayLike,
    options: T1rhoOptions,
    run: Run,
    *,
    mask: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    layers: NDArray[np.uint8] | None = None,
    voxel_mm: tuple[float, ...] | None = None,
    excitations: Sequence[int] | None = None,
) -> T1rhoFit:
    """Fits `images`, `(x, y, z, n)` or `(x, y, n)`, which are left as they are.

    `protocol` may be just the n spin-lock times. `mask` and `labels` are on the images' grid, whose
    spacing is `voxel_mm`. Images with the same number in `excitations` are echoes of one, and never move
    apart. Raises `InputError` for anything that cannot be fitted.
    """
    inputs.check_images(images)
    given = protocol if isinstance(protocol, Protocol) else Protocol(protocol)
    protocol, kept = inputs.checked_protocol(given, options, images.shape)
    images, times = images[..., kept], protocol.elapsed_ms
    inside = None if mask is None else inputs.checked_mask(mask, images.shape[:-1])
    numbered = None if labels is None else inputs.checked_labels(labels, images.shape[:-1])
    is_complex = images.dtype.kind == "c"
    if is_complex and (option := options.floor_option):
        raise InputError(
            f"{option}: only magnitude images have a noise floor, and these are complex. Leave it out."
        )
    fitter = Fitter(protocol, options, is_complex=is_complex)
    if numbered is None and options.valid_ms is not None:
        numbered = np.ones(images.shape[:-1], bool) if inside is None else inside

    # Most series are still, so the fit starts beside the check for motion, and is dropped if that has doubts.
    early = run.branch()

    def fit_as_given() -> T1rhoFit | None:
        with suppress(StoppedError):
            return _fit_aligned(images, inside, numbered, layers, voxel_mm, fitter, early)
        return None

    echoes = None if excitations is None else np.array(excitations)[kept].tolist()
    align = partial(
        motion.align, mask=inside, voxel_mm=voxel_mm, excitations=echoes, on_doubt=early.cancelled.set
    )
    with one_blas_thread:  # Once, for all the stages.
        aligned, found = run.both(partial(align, images, protocol, options.motion, run), fit_as_given)
    if aligned.inside is not None or aligned.misaligned is not None:
        found = None  # It was fitted without these masks.
    if aligned.inside is not None:
        inside = aligned.inside if inside is None else inside & aligned.inside
    if protocol.t2_prep_ms is None and protocol.is_one_decay:
        refuse_mixed_decays(aligned.images, inside, times)
    found = found or _fit_aligned(
        aligned.images, inside, numbered, layers, voxel_mm, fitter, run, aligned.misaligned
    )
    found.summary.update(motion=aligned.report, warnings=[*aligned.warnings, *found.summary["warnings"]])
    return found


def _fit_aligned(
    images: NDArray[Any],
    inside: NDArray[np.bool_] | None,
    labels: NDArray[Any] | None,
    layers: NDArray[np.uint8] | None,
    voxel_mm: tuple[float, ...] | None,
    fitter: Fitter,
    run: Run,
    misaligned: NDArray[np.bool_] | None = None,
) -> T1rhoFit:
    options = fitter.options
    with run.stage("noise"):
        stack = Stack(images, inside)
        regions = {} if labels is None else find_regions(stack.flat(labels))
        surveyed = survey(stack, fitter, run)
    noise = surveyed.noise
    if noise.sigma is None and len(fitter.protocol) == fitter.models[0].unknowns:
        _refuse_without_noise(options)
    networks = [network.identity for network in fitter.networks]
    with run.stage("fit"):
        if options.pools:
            pooled = PooledFit(stack, fitter, noise, voxel_mm)
            gpu = choice.Outcome(pooled.maps(run).by_name, solved_on_cpu(pooled.chooser.network.device))
            networks.append(pooled.chooser.network.card.identity)
        else:
            gpu = choice.fit_stack(stack, fitter, noise, run, _fit_tiles)
        flat = gpu.maps
        flat["status"] = settle_misfit(flat["status"], stack, surveyed.correlation, run)
        if not options.noise_sigma and stack.fitted < LENGTH:
            judge_by_size(flat["status"], flat["nrmsr"])
        if surveyed.air_energy:
            mark_air(flat["status"], stack, surveyed.air_energy, run)
    if misaligned is not None:
        has_fit = ~np.isin(flat["status"], (Status.NOT_FITTED, Status.FAILED))
        flat["status"][stack.flat(misaligned) & has_fit] = Status.MISALIGNED
    described = []
    if regions:
        with run.stage("regions"):
            split = with_layers(regions, None if layers is None else stack.flat(layers))
            entries = summarise(dict(enumerate(split.values())), flat, stack, fitter, noise, run)
            described = [
                {"layer": layer, **entry, "label": label}
                for (label, layer), entry in zip(split, entries, strict=True)
            ]
    with run.stage("count"):
        counts = count_statuses(flat["status"])
    summary = {
        "options": options.model_dump(mode="json"),
        **fitter.protocol.described(),
        "bounds": {n: list(ends) for bounds in fitter.bounds.values() for n, ends in bounds.items()},
        "status_counts": counts,
        "noise_sigma": surveyed.sigma,
        "noise": surveyed.report(),
        "regions": described,
        "warnings": [*advise(flat, counts, surveyed, fitter), *about_regions(described), *gpu.warnings],
        "device": gpu.device,
        "cpu_fallback": gpu.fallback,
        "model": ", ".join(networks) or None,
        "timing_ms": run.timing_ms,
    }
    return T1rhoFit({name: stack.volume(values) for name, values in flat.items()}, summary, images)


def _refuse_without_noise(options: T1rhoOptions) -> None:
    if option := "method" if options.method == "rnls" else options.floor_option:
        raise InputError(
            f"noise_sigma: {option}={getattr(options, option)} needs the noise's level, and no time "
            "point is spare to estimate it from. Give noise_sigma, or choose a simpler model."
        )


def _fit_tiles(stack: Stack, fitter: Fitter, noise: Noise, run: Run) -> dict[str, NDArray[Any]]:
    """Flat maps, in the stack's memory order."""
    if all(network.tables for network in fitter.networks):
        return fit_tiles(stack, fitter, noise, run).by_name
    maps = FlatMaps(stack, fitter.names, fitter.codes)

    def fit_tile(span: slice) -> None:
        if (voxels := maps.to_fit(span)) is not None:
            maps.store(voxels, fitter.fit(stack.tile(voxels), noise.at(voxels)))

    run.map(fit_tile, stack.spans_of(TILE_VOXELS))
    return maps.by_name


def warm_up() -> None:
    """Loads the networks, and the kernels of each model's default fit, with a noise floor and without."""
    motion.warm_up()
    for name in TRAINED_MODELS:
        # A site's model may serve one list of times only.
        times = np.array(load_network(f"t1rho-{name}").card.serves.get("tsl_ms") or [0.0, 2, 10, 30, 60])
        options = T1rhoOptions.parse({"model": name})
        fit(images := np.exp(-times / 40).reshape(1, 1, -1), times, options, Run())
        # Uneven noise and a region call for the last of the survey's kernels.
        noisy = images + np.linspace(0.01, 0.1, 32)[:, None] * np.random.default_rng(0).random(
            (32, 32, len(times))
        )
        floored = options.model_copy(update={"noise_coils": 8, "motion": "none"})
        fit(noisy, times, floored, Run(), labels=np.ones((32, 32)))
        choice.warm_up(Fitter(Protocol(times), options, is_complex=False), _fit_tiles)


def working_bytes(
    shape: tuple[int, ...],
    dtype: DTypeLike,
    options: T1rhoOptions,
    *,
    labelled: bool = False,
    protocol: Protocol | None = None,
) -> int:
    """About the most memory that a fit of such images takes, beside the images themselves.

    Correcting motion takes more, which it claims from the `Run` when a series may have moved.
    """
    voxels, is_complex = math.prod(shape[:-1]), np.dtype(dtype).kind == "c"
    signal = 4 * shape[-1] * (1 + is_complex)
    models = options.signal_models if protocol is None else options.models_for(protocol)
    stacks = bool(options.skip) + (not is_read_in_place(np.dtype(dtype)))
    maps = 4 * len(map_names(models, is_complex=is_complex, uncertainty=options.uncertainty)) + 4
    threads = shared_pool().threads
    in_flight = min(voxels, threads * 2 * TILE_VOXELS) * (8 * signal + _TILE_BYTES_PER_VOXEL)
    if options.pools:
        maps, in_flight = maps + 4, in_flight + block_bytes(shape, threads)
    regions = _REGION_BYTES_PER_VOXEL * (labelled or options.valid_ms is not None)
    return voxels * (maps + stacks * signal + regions) + in_flight
