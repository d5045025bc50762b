"""Studies of real noise. The tests hold them to limits; `python -m tests.t1rho.noise_studies` prints them."""

import numpy as np

from tests import measured
from tests.t1rho.noisy import TSL_MS, decays, disc, rotary_echo, scanned, threefold
from tests.t1rho.studies import fitted

SHAPE = (96, 96, 2)
LEVELS = (1, 1.5, 2.25, 3.01)


def median_errors(images, tissue, truth_ms, tsl_ms=TSL_MS):
    """The relative error of the tissue's median, by default and with `gaussian`; and the summary."""
    auto, plain = fitted(images, tsl_ms), fitted(images, tsl_ms, noise="gaussian")
    return *(np.median(each.maps["t1rho_ms"][tissue]) / truth_ms - 1 for each in (auto, plain)), auto.summary


def floor_errors(coils, t1rho_ms, zero_fill=1, sigma=1.0, seed=0):
    """`median_errors` for a disc at SNR 30, where σ is lowest if it varies."""
    tissue = disc(SHAPE)
    images = scanned(decays(30.0 * tissue, t1rho_ms), sigma, coils, zero_fill, seed)
    return median_errors(images, tissue, t1rho_ms)


def spoilt_air(kind, strength, coils):
    """`median_errors` for a disc of 40 ms whose air has ghosts, or was changed by the scanner."""
    tissue = disc(SHAPE, 0.6)
    clean = decays(30.0 * tissue, 40)
    ghosts = {
        "ghost": np.roll(clean, SHAPE[0] // 2, axis=0),
        "smear": clean.mean(axis=0, keepdims=True) + clean.mean(axis=1, keepdims=True),
        "fluid's ghost": decays(30.0 * np.roll(tissue, SHAPE[0] // 2, axis=0), 2000),
        "haze": decays(np.full(SHAPE, 30.0), 2000),
    }
    images = scanned(np.where(tissue[..., None], clean, strength * ghosts.get(kind, 0)), 1, coils)
    air = images[~tissue]
    if kind == "blanked":
        air[np.random.default_rng(1).random(len(air)) < strength] = 0
    elif kind == "thresholded":
        air[air < np.quantile(air, strength)] = 0
    elif kind == "dimmed":
        air *= strength
    elif kind == "smoothed":
        air = air.mean() + strength * (air - air.mean())
    images[~tissue] = air
    return median_errors(images, tissue, 40)


def coverage(kind, zero_fill, coils=0, shape=(128, 128, 4), seeds=1):
    """Per third of the noise's range, the share of 95% intervals that hold the truth.

    The rows are voxels' times, then the times and the amplitudes of the means of squares of 8 by 8 voxels.
    """
    tissue, sigma = disc(shape, 0.9), threefold(shape, kind)
    x, y, z = np.indices(shape)
    squares = 1 + np.ravel_multi_index((x // 8, y // 8, z), shape)
    labels = np.where(np.isin(squares, squares[~tissue]), 0, squares)
    voxels, means = [], []
    for seed in range(seeds):
        images = scanned(decays(90.0 * tissue, 40), sigma, coils, zero_fill, seed)
        result = fitted(images, TSL_MS, labels=labels, uncertainty=True)
        voxels.append((np.abs(result.maps["t1rho_ms"] - 40) < 1.96 * result.maps["t1rho_ms_se"])[tissue])
        fits = [region["mean_signal_fit"] for region in result.summary["regions"]]
        truths = {"t1rho_ms": 40, "amplitude": 90}
        means.append([[abs(f[n] - true) < 1.96 * f[f"{n}_se"] for f in fits] for n, true in truths.items()])
    levels = np.bincount(labels.ravel(), sigma.ravel())[np.unique(labels)[1:]] / 64
    rows = zip(
        (np.mean(voxels, axis=0), *np.mean(means, axis=0)), (sigma[tissue], levels, levels), strict=True
    )
    return np.array([[hit[part].mean() for part in _thirds(level)] for hit, level in rows])


def _thirds(sigma):
    parts = (np.digitize(sigma, LEVELS) == third for third in (1, 2, 3))
    return [part for part in parts if part.any()]


def called_mono(zero_fill):
    """Per third of the noise's range, the share of mono-exponential voxels that `auto` calls so."""
    tsl_ms, sigma = np.array([0.0, 2, 10, 25, 45, 80]), threefold(SHAPE, "bump")
    images = scanned(decays(np.full(SHAPE, 120.0), 40, tsl_ms), sigma, 0, zero_fill)
    mono = fitted(images, tsl_ms, model="auto").maps["model_choice"] == 1
    return [mono[part].mean() for part in _thirds(sigma)]


def dim_image(image, snr, coils=1, zero_fill=1, tsl_ms=TSL_MS, factor=0.5):
    """The shares with status 0: of a patch in which one image is dimmed, and of the tissue beside it."""
    tissue, patch = disc(SHAPE), np.zeros(SHAPE, bool)
    patch[30:60, 25:70] = True
    clean = decays(snr * tissue, 40, tsl_ms)
    clean[patch, image] *= factor
    sound = fitted(scanned(clean, 1, coils, zero_fill), tsl_ms).maps["status"] == 0
    return sound[patch].mean(), sound[tissue & ~patch].mean()


def banding(snr, tsl_ms=TSL_MS):
    """Off-resonance of ±300 Hz across a slice, and B1 of 0.8 to 1.1 along it, under a lock of 500 Hz.

    Gives the shares of the voxels whose noise-free fit is over 20% off, of those that lose status 0, and of
    the voxels within 5% that keep it.
    """
    off_hz, b1 = np.meshgrid(np.linspace(-300, 300, 256), np.linspace(0.8, 1.1, 48), indexing="ij")
    clean = snr * rotary_echo(off_hz.ravel(), b1.ravel(), tsl_ms).reshape(*b1.shape, -1)
    error = np.abs(fitted(clean, tsl_ms).maps["t1rho_ms"] / 40 - 1)
    images = scanned(np.pad(clean, ((0, 0), (0, 24), (0, 0))), 1, 1)
    sound = fitted(images, tsl_ms).maps["status"][:, : b1.shape[1]] == 0
    return np.mean(error > 0.2), np.mean(~sound[error > 0.2]), np.mean(sound[error < 0.05])


def main():
    def show(*what, shares):
        print(*what, " ".join(f"{share:.1%}" for share in np.ravel(shares)), sep=" | ", flush=True)

    print("The median's error at 20, 40 and 80 ms: auto and gaussian each")
    for coils in (1, 2, 4, 8, 15, 32):
        show(f"{coils} channels", shares=[floor_errors(coils, ms)[:2] for ms in (20, 40, 80)])
    show("8, zero-filled", shares=[floor_errors(8, ms, 2)[:2] for ms in (20, 40, 80)])
    varying = threefold(SHAPE, "bump") / 3
    show("8, σ varies", shares=[floor_errors(8, ms, sigma=varying)[:2] for ms in (20, 40, 80)])
    print("\nSpoilt air at 1, 8 and 32 channels: auto and gaussian each")
    for kind, strengths in SPOILT.items():
        for strength in strengths:
            show(kind, strength, shares=[spoilt_air(kind, strength, coils)[:2] for coils in (1, 8, 32)])
    print("\nCoverage by third of the noise's range: voxels; means' times; means' amplitudes")
    for kind in ("bump", "ramp", "step", "slices"):
        for zero_fill in (1, 2):
            show(kind, f"zero-filled {zero_fill}×", shares=coverage(kind, zero_fill, seeds=4))
    for zero_fill in (1, 2):
        show("bump, 8 channels", f"zero-filled {zero_fill}×", shares=coverage("bump", zero_fill, 8, seeds=4))
        show("auto calls mono mono", f"zero-filled {zero_fill}×", shares=called_mono(zero_fill))
    print("\nStatus 0 where each image in turn is half as bright, and beside it")
    for snr in (30, 50, 100):
        for zero_fill in (1, 2):
            shares = [dim_image(image, snr, zero_fill=zero_fill) for image in range(4)]
            show(f"SNR {snr}", f"zero-filled {zero_fill}×", shares=shares)
    print("\nBanding: over 20% off; of those, caught; of those within 5%, kept")
    for snr in (30, 50, 100):
        show(f"SNR {snr}", shares=banding(snr))
    if measured.DATA.is_dir():
        images, tsl_ms = measured.knee()
        result = fitted(images, tsl_ms)
        status = result.maps["status"][images[..., 0] > 300]
        show("\nThe knee's tissue by status", shares=np.bincount(status) / status.size)
        print(result.summary["noise_sigma"], result.summary["noise"])


SPOILT = {
    "ghost": (0.05, 0.2),
    "smear": (0.05, 0.2),
    "fluid's ghost": (0.05, 0.2),
    "haze": (0.05, 0.1, 0.3),
    "blanked": (0.1, 0.9),
    "thresholded": (0.05, 0.5),
    "dimmed": (0.1, 0.5),
    "smoothed": (0.3, 0.7),
}

if __name__ == "__main__":
    main()
