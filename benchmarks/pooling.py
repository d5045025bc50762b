"""`rnls` beside least squares and MP-PCA: on a measured knee's shapes with known truth, and on measured data.

`python -m benchmarks.pooling [FOLDER]` prints figures of docs/validation.md, and draws maps in FOLDER.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from dipy.denoise.localpca import mppca
from matplotlib.figure import Figure
from scipy import ndimage

from scanside import fit_t1rho
from tests.measured import DATA
from tests.motion.subjects import phantom
from tests.t1rho import cartilage, studies
from tests.t1rho.cartilage import MAIN_MAP, Joint, contrast_kept, coverage, maps_of, median_error, spots

KNEE = DATA / "t1rho" / "knee-3d"
SNR = {"mono": 15, "biexp": 30}
NOISES = {"zero-filled": 2, "white": 1}
BOTH = ("hybrid", "rnls")
# Not the noise on which the caution was chosen.
_SEED = 1
RADII = (1, 2, 3, 4, 6)
_AROUND_CARTILAGE = np.s_[72:224, 52:172, 4:12]


def volume(name):
    return np.asarray(nibabel.load(KNEE / f"{name}.nii.gz").dataobj)


def knee_joint():
    """The cartilage is the labels'. The rest is bone, muscle or fluid by its brightness in the DESS scan."""
    labels, dess = volume("labels_on_dess")[_AROUND_CARTILAGE], volume("dess")[_AROUND_CARTILAGE]
    relative = ndimage.gaussian_filter(dess / np.median(dess[labels > 0]), (1, 1, 0))
    others = np.digitize(relative, (0.4, 1.2))
    return Joint.of(np.where(labels > 0, cartilage.SUPERFICIAL - labels % 2, others))


def after_mppca(cartilage, images, model):
    """DIPY's MP-PCA on 5×5 patches around the cartilage, and then least squares, given the true floor."""
    mask = ndimage.maximum_filter(cartilage, (5, 5, 1))
    denoised = mppca(images, mask=mask, patch_radius=np.array([2, 2, 0]), suppress_warning=True)
    return maps_of(denoised, model, mask=cartilage, noise_coils=1, noise_sigma=1000 / SNR[model])


def compare(joint, model, zero_fill):
    """Where the anatomy is blurred too, the truth is the fit of the same images without noise."""
    name, errors = MAIN_MAP[model], []
    methods = {
        "least squares": maps_of,
        "MP-PCA": partial(after_mppca, joint.cartilage),
        "rnls": partial(maps_of, method="rnls", uncertainty=True),
    }

    def exact(each):
        if not each.is_band_limited:
            return each.time_ms
        return maps_of(each.scan(model, 1e6, zero_fill), model, noise="gaussian")[name]

    def kept(radius, shape="disc"):
        found = contrast_kept(
            joint, lambda each: (maps if each is joint else maps_for(each))[name], radius, shape
        )
        return found / contrast_kept(joint, exact, radius, shape)

    def maps_for(each):
        return methods[method](each.scan(model, SNR[model], zero_fill, _SEED), model)

    truth = replace(joint, time_ms=exact(joint))
    layers = [volume("labels_on_dess")[_AROUND_CARTILAGE] == label for label in range(1, 5)]
    for method in methods:
        maps = maps_for(joint)
        errors.append(median_error(truth, maps[name]))
        print(f"  {method}: error {errors[-1]:.2%}, gain {errors[0] / errors[-1]:.2f}, keeps {kept(4):.0%}")
        means = (maps[name][layer].mean() / truth.time_ms[layer].mean() - 1 for layer in layers)
        print("    the layers' means are off by", *(f"{each:+.1%}" for each in means))
    covered = (coverage(truth, maps, name, part) for part in (joint.cartilage, joint.amplitude > 0.5))
    print("  intervals cover {:.0%} of cartilage and {:.0%} of tissue".format(*covered))
    print(f"  effective neighbours: {np.median(maps['effective_neighbours'][joint.cartilage]):.1f}")
    print("  keeps by radius", *(f"{radius}: {kept(radius):.0%}," for radius in RADII), end=" ")
    print(f"squares: {kept(4, 'square'):.0%}", flush=True)


def simulated(joint):
    for model, snr in SNR.items():
        for noise, zero_fill in NOISES.items():
            print(f"{model} at SNR {snr}, {noise} noise")
            compare(joint, model, zero_fill)
        print(f"{model} at SNR {snr}, zero-filled noise and anatomy")
        compare(replace(joint, is_band_limited=True), model, 2)
        fits = (maps_of(joint.scan(model, 200, 2), model, method=method) for method in BOTH)
        errors = (median_error(joint, maps[MAIN_MAP[model]]) for maps in fits)
        print("{} at SNR 200: least squares {:.2%}, rnls {:.2%}".format(model, *errors))
    for noise, zero_fill in NOISES.items():
        images = Joint(*np.multiply.outer([1, 40, 1], np.ones((256, 256, 2)))).scan("mono", 15, zero_fill)
        print(f"Spots in even tissue, {noise}:", *(f"{m} {spots(images, 40, method=m)}" for m in BOTH))
    for contrast in studies.CONTRASTS:
        _, *worst = np.max([studies.thin_structures(shape, contrast) for shape in ("stripes", "rings")], 0)
        print("Three-voxel layers, {}: worst mean {:.1%} off, least squares {:.1%}".format(contrast, *worst))


def measured(folder):
    for maker in ("ge", "philips"):
        images, times, _ = phantom(maker)
        later = np.argsort(times)[1:]  # A spin-echo train's first echo does not lie on its decay.
        labels = np.load(DATA / "t1rho" / "phantom-t2" / f"{maker}_spheres.npz")["labels"][..., 0]
        fits = [fit_t1rho(images[..., later], times[later], method=m, motion="none").maps for m in BOTH]
        print(f"\n{maker}: each sphere's mean (ms); its change; the SD over least squares'; share converged")
        for sphere in range(1, labels.max() + 1):
            plain, pooled = (maps["t1rho_ms"][labels == sphere] for maps in fits)
            change, converged = (
                pooled.mean() / plain.mean() - 1,
                np.mean(fits[0]["status"][labels == sphere] == 0),
            )
            print(f"{plain.mean():.1f}; {change:+.2%}; {pooled.std() / plain.std():.2f}; {converged:.0%}")
        draw(folder, maker, fits, np.s_[:], 300)
    fits = [fit_t1rho(KNEE / "images.nii.gz", method=method).maps for method in BOTH]
    labels = volume("labels_on_dess")
    print("\nThe knee: each layer's median (ms); its change")
    for layer in range(1, 5):
        plain, pooled = (np.nanmedian(maps["t1rho_ms"][labels == layer]) for maps in fits)
        print(f"{plain:.1f}; {pooled / plain - 1:+.2%}")
    draw(folder, "knee", fits, np.s_[..., 8], 80)


def draw(folder, name, fits, index, top_ms):
    """Least squares' map, that of `rnls`, their difference, and the effective neighbours."""
    if folder is None:
        return
    plain, pooled = (np.where(maps["status"] == 5, np.nan, maps["t1rho_ms"])[index] for maps in fits)
    panels = {
        "least squares": (plain, 0, top_ms),
        "rnls": (pooled, 0, top_ms),
        "their log ratio": (np.log(plain / pooled), -0.3, 0.3),
        "effective neighbours": (fits[1]["effective_neighbours"][index], 1, None),
    }
    figure = Figure(figsize=(14, 11), layout="constrained")
    for axes, (title, (values, low, high)) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        figure.colorbar(axes.imshow(values.T, vmin=low, vmax=high, interpolation="nearest"), label=title)
    figure.savefig(folder / f"{name}.png")


if __name__ == "__main__":
    simulated(knee_joint())
    measured(Path(sys.argv[1]) if sys.argv[1:] else None)
