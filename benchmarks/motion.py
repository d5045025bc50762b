"""The motion check beside the fit that it precedes, and the correction beside SimpleITK's.

`python -m benchmarks.motion` prints the accuracy figures of docs/motion.md.
"""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from benchmarks.harness import Comparison, compare
from scanside.runtime.pool import usable_cores
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.motion import align
from scanside.t1rho.options import T1rhoOptions
from tests import measured
from tests.motion import subjects
from tests.motion.subjects import KNEE_VOXEL_MM, SimulatedKnee, move_errors, random_moves, reported_moves

TRIALS = 20


def simpleitk(images, voxel_mm, *, thorough=False):
    """Registers and resamples each image as SimpleITK's introductory example does, and gives the moves.

    `thorough` takes ten times the samples, and an optimiser that shortens its steps.
    """
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(usable_cores())
    fixed, *others = (sitk.GetImageFromArray(image) for image in images.T)
    fixed.SetSpacing(list(voxel_mm))
    moves = [np.zeros(6)]
    for moving in others:
        moving.CopyInformation(fixed)
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(numberOfHistogramBins=50)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(0.1 if thorough else 0.01, seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        if thorough:
            method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 200, gradientMagnitudeTolerance=1e-8)
        else:
            method.SetOptimizerAsGradientDescent(1.0, 100, 1e-6, 10)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel([4, 2, 1])
        method.SetSmoothingSigmasPerLevel([2, 1, 0])
        centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
        start = sitk.CenteredTransformInitializer(fixed, moving, sitk.Euler3DTransform(), centred)
        method.SetInitialTransform(start)
        found = sitk.Euler3DTransform(method.Execute(fixed, moving))
        sitk.Resample(moving, fixed, found)
        turn = Rotation.from_matrix(np.reshape(found.GetMatrix(), (3, 3)))
        moves.append([*found.GetTranslation(), *turn.as_rotvec(degrees=True)])
    return np.array(moves)


def check_cost(what, images, tsl_ms, voxel_mm, *, mask=None, target=None):
    def mono(motion):
        return lambda: fit(images, tsl_ms, T1rhoOptions(motion=motion), Run(), mask=mask, voxel_mm=voxel_mm)

    return compare(
        f"Mono fit, still: {what}", mono("auto"), "motion=none", mono("none"), 15, cost_at_most=target
    )


def run():
    knee = SimulatedKnee()
    tsl_ms, voxel_mm = knee.tsl_ms, tuple(knee.voxel_mm)
    still = np.abs(knee.series())
    yield check_cost("256×256×24×6", still, tsl_ms, voxel_mm, target=1.1)
    stored = np.asfortranarray(1000 * still).astype(np.int16)
    yield check_cost("the same as int16 in Fortran order", stored, tsl_ms, voxel_mm, target=1.1)
    yield check_cost("its cartilage alone", still, tsl_ms, voxel_mm, mask=knee.cartilage())
    yield check_cost("one of its slices", still[:, :, 12], tsl_ms, voxel_mm)
    noise = np.random.default_rng(0).rayleigh(size=still.shape).astype(np.float32)
    yield check_cost("noise of that size", noise, tsl_ms, voxel_mm)
    if measured.DATA.is_dir():
        yield check_cost("measured knee", *measured.knee(), KNEE_VOXEL_MM, target=1.1)
        yield check_cost("measured phantom, 32 times", *subjects.phantom("philips"))

    moves = random_moves(np.random.default_rng(0), len(tsl_ms))
    moved = np.abs(knee.series(moves))
    found = {}

    def ours():
        found["ours"] = reported_moves(align(moved, tsl_ms, "auto", Run(), voxel_mm=voxel_mm).report)

    def theirs():
        found["theirs"] = simpleitk(moved, voxel_mm)

    peer = "SimpleITK, stock"
    yield compare("Find and correct motion: 256×256×24×6", ours, peer, theirs, 3, speedup_at_least=5)
    worst = {name: move_errors(estimate, moves).max(1) for name, estimate in found.items()}
    for row, (what, unit) in enumerate([("shift", "mm"), ("rotation", "°")]):
        errors = worst["ours"][row], peer, worst["theirs"][row]
        yield Comparison(f"Its worst error of {what}", *errors, cost_at_most=1, unit=unit)


def median_ms(images, tsl_ms, voxel_mm, region, motion="auto", mask=None):
    result = fit(images, tsl_ms, T1rhoOptions(motion=motion), Run(), mask=mask, voxel_mm=voxel_mm)
    return np.nanmedian(result.maps["t1rho_ms"][region]), result.summary["motion"]


def accuracy(what, trials, still, tsl_ms, voxel_mm, region, mask=None):
    """One row, from trials of `(images, true moves)`. A trial's errors are those of its worst image."""
    unmoved_ms, _ = median_ms(still, tsl_ms, voxel_mm, region, "none", region)
    rows = []
    for images, moves in trials:
        corrected_ms, report = median_ms(images, tsl_ms, voxel_mm, region, mask=mask)
        uncorrected_ms, _ = median_ms(images, tsl_ms, voxel_mm, region, "none", region)
        percent = 100 * np.abs(np.array([corrected_ms, uncorrected_ms]) / unmoved_ms - 1)
        rows.append([*move_errors(reported_moves(report), moves).max(1), *percent])
    rows = np.array(rows)
    within = f"{(rows[:, :2] <= 0.1).all(1).sum()} of {len(rows)}"
    spans = (
        f"{np.median(column):.{n}f}; {column.max():.{n}f}"
        for column, n in zip(rows.T, (3, 3, 1, 0), strict=True)
    )
    print("|", " | ".join([what, within, *spans]), "|", flush=True)


def follow_the_tibia(knee):
    moves = random_moves(np.random.default_rng(0), 6)
    moves[:, 1] = np.abs(moves[:, 1])  # Away from the femur, not into it.
    images, tibia = np.abs(knee.series(tibia_moves=moves)), knee.tibia()
    found = reported_moves(
        align(images, knee.tsl_ms, "auto", Run(), mask=tibia, voxel_mm=knee.voxel_mm).report
    )
    points_mm = knee.points_mm[:, tibia].T.astype(float)
    gaps = [error[:3] + np.cross(np.radians(error[3:]), points_mm) for error in found - moves]
    errors_mm = np.sqrt(np.square(gaps).sum(2).mean(1))
    print("Tibia moved alone and masked, RMS error in it by image, mm:", errors_mm[1:].round(2), flush=True)


def main():
    print("| Series | Within 0.1 mm and 0.1° | Shift, mm | Rotation, ° | Cartilage, % | Uncorrected, % |")
    print("|---" * 6 + "|")
    if measured.DATA.is_dir():
        images, tsl_ms = measured.knee()
        all_moves = [random_moves(np.random.default_rng(seed), 4, in_plane=True) for seed in range(TRIALS)]
        trials = ((subjects.moved_in_plane(images, moves, KNEE_VOXEL_MM), moves) for moves in all_moves)
        accuracy("Measured knee", trials, images, tsl_ms, KNEE_VOXEL_MM, subjects.knee_cartilage(images))

    knee = SimulatedKnee()
    voxel_mm = tuple(knee.voxel_mm)
    subject = np.abs(knee.series()), knee.tsl_ms, voxel_mm, knee.cartilage()
    all_moves = [random_moves(np.random.default_rng(seed), 6) for seed in range(TRIALS)]
    trials = [(np.abs(knee.series(moves, seed=seed)), moves) for seed, moves in enumerate(all_moves)]
    accuracy("Simulated knee", trials, *subject)
    accuracy("The same, with a mask of the cartilage", trials[:5], *subject, mask=knee.cartilage())
    follow_the_tibia(knee)
    sigmas = [
        fit(images, knee.tsl_ms, T1rhoOptions(), Run(), voxel_mm=voxel_mm).summary["noise_sigma"]
        for images in (subject[0], trials[0][0])
    ]
    print(f"Estimated noise, corrected over unmoved: {sigmas[1] / sigmas[0]:.3f}", flush=True)
    for name, thorough in ("stock", False), ("thorough", True):
        found = [
            move_errors(simpleitk(images, voxel_mm, thorough=thorough), moves) for images, moves in trials[:3]
        ]
        shift_mm, rotation_deg = np.median(np.max(found, axis=2), axis=0)
        print(f"SimpleITK, {name}, median of 3 trials: {shift_mm:.3f} mm, {rotation_deg:.3f}°", flush=True)


if __name__ == "__main__":
    main()
