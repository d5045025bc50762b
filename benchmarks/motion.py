"""The motion check beside the fit that it precedes, and the correction beside SimpleITK's.

`python -m benchmarks.motion` prints the accuracy figures of docs/validation.md.
"""

import time

import nibabel
import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from benchmarks.harness import Comparison, compare
from scanside import samples, volume
from scanside.runtime.pool import usable_cores
from scanside.runtime.run import Run
from scanside.t1rho.fit import fit
from scanside.t1rho.motion import align, warm_up
from scanside.t1rho.motion.anatomy import Scan, carry_overlays
from scanside.t1rho.options import T1rhoOptions
from tests import measured
from tests.motion import subjects
from tests.motion.subjects import KNEE_VOXEL_MM, SimulatedKnee, move_errors, random_moves, reported_moves


def simpleitk_pairs(images, voxel_mm, sampled_share):
    """For each later image: the reference, itself, and a method set up as in SimpleITK's examples."""
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(usable_cores())
    fixed, *others = (sitk.GetImageFromArray(image) for image in images.T)
    fixed.SetSpacing(list(voxel_mm))
    for moving in others:
        moving.CopyInformation(fixed)
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(numberOfHistogramBins=50)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(sampled_share, seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetShrinkFactorsPerLevel([4, 2, 1])
        method.SetSmoothingSigmasPerLevel([2, 1, 0])
        yield fixed, moving, method


def simpleitk(images, voxel_mm):
    """Registers and resamples each image as SimpleITK's introductory example does, and gives the moves."""
    moves = [np.zeros(6)]
    for fixed, moving, method in simpleitk_pairs(images, voxel_mm, 0.01):
        method.SetOptimizerAsGradientDescent(1.0, 100, 1e-6, 10)
        method.SetOptimizerScalesFromPhysicalShift()
        centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
        start = sitk.CenteredTransformInitializer(fixed, moving, sitk.Euler3DTransform(), centred)
        method.SetInitialTransform(start)
        found = sitk.Euler3DTransform(method.Execute(fixed, moving))
        sitk.Resample(moving, fixed, found)
        turn = Rotation.from_matrix(np.reshape(found.GetMatrix(), (3, 3)))
        moves.append([*found.GetTranslation(), *turn.as_rotvec(degrees=True)])
    return np.array(moves)


def simpleitk_bspline(images, voxel_mm):
    """The images after a B-spline registration on 5% of the voxels."""
    aligned = images.copy()
    for index, (fixed, moving, method) in enumerate(simpleitk_pairs(images, voxel_mm, 0.05), 1):
        method.SetOptimizerAsLBFGSB(gradientConvergenceTolerance=1e-5, numberOfIterations=50)
        method.SetInitialTransform(sitk.BSplineTransformInitializer(fixed, [4, 4, 2]))
        moved = sitk.Resample(moving, fixed, method.Execute(fixed, moving), sitk.sitkBSpline)
        aligned[..., index] = sitk.GetArrayFromImage(moved).T
    return aligned


def check_cost(what, images, tsl_ms, voxel_mm, *, mask=None, target=None):
    def mono(motion):
        return lambda: fit(images, tsl_ms, T1rhoOptions(motion=motion), Run(), mask=mask, voxel_mm=voxel_mm)

    return compare(
        f"Mono fit, still: {what}", mono("auto"), "motion=none", mono("none"), 9, cost_at_most=target
    )


def once(work):
    """What `work` returns, and the seconds that it took."""
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def check_costs(layered):
    knee = samples.knee((256, 256, 24))
    still, known = knee.images, (knee.tsl_ms, tuple(layered.voxel_mm))
    yield check_cost("256×256×24×6", still, *known, target=1.15)
    stored = np.asfortranarray(still).astype(np.int16)
    yield check_cost("the same as int16 in Fortran order", stored, *known, target=1.15)
    yield check_cost("its cartilage alone", still, *known, mask=knee.labels == 3)
    yield check_cost("one of its slices", still[:, :, 12], *known)
    yield check_cost(
        "with layered cartilage", np.abs(layered.series()), layered.tsl_ms, known[1], target=1.15
    )
    if measured.DATA.is_dir():
        yield check_cost("measured knee, 4 slices", *measured.knee(), KNEE_VOXEL_MM, target=1.15)
        yield check_cost("measured knee, 16 slices", *subjects.knee_3d(), KNEE_VOXEL_MM, target=1.15)


def rigid(knee):
    moves = random_moves(np.random.default_rng(0), len(knee.tsl_ms))
    moved, voxel_mm, peer = np.abs(knee.series(moves)), tuple(knee.voxel_mm), "SimpleITK, stock"
    ours, our_s = once(lambda: align(moved, knee.tsl_ms, "auto", Run(), voxel_mm=voxel_mm).report)
    theirs, their_s = once(lambda: simpleitk(moved, voxel_mm))
    yield Comparison("Find and correct rigid motion: 256×256×24×6", our_s, peer, their_s, speedup_at_least=2)
    ours, theirs = (move_errors(estimate, moves).max(1) for estimate in (reported_moves(ours), theirs))
    for row, (what, unit) in enumerate([("shift", "mm"), ("rotation", "°")]):
        errors = ours[row], peer, theirs[row]
        yield Comparison(f"Its worst error of {what}", *errors, cost_at_most=1, unit=unit)


def deformable():
    knee = SimulatedKnee(tsl_ms=[0, 20, 50])
    moved, voxel_mm = np.abs(knee.deformed([0, 1.5, -2.5])), tuple(knee.voxel_mm)
    ours, our_s = once(lambda: align(moved, knee.tsl_ms, "deformable", Run(), voxel_mm=voxel_mm).images)
    theirs, their_s = once(lambda: simpleitk_bspline(moved, voxel_mm))
    peer = "SimpleITK, B-spline"
    yield Comparison("Deformable correction: 256×256×24×3", our_s, peer, their_s, speedup_at_least=5)
    truth, core = knee.series(noise=0).real, np.s_[10:-10, 10:-10, 2:-2, 1:]
    ours, theirs = (100 * np.sqrt(np.mean((each - truth)[core] ** 2)) for each in (ours, theirs))
    yield Comparison("Its RMS error, of cartilage's signal", ours, peer, theirs, cost_at_most=1, unit="%")


def run():
    warm_up()
    knee = SimulatedKnee()
    yield from check_costs(knee)
    yield from rigid(knee)
    yield from deformable()


def row(what, trials):
    """Prints the median and the worst of some trials' shares, with and without correction."""
    percent = 100 * np.array(list(trials))
    spans = (f"{np.median(column):.1f}; {column.max():.1f}" for column in percent.T)
    print("|", " | ".join([what, str(len(percent)), *spans]), "|", flush=True)


def rigid_moves(trial, trials):
    """Each later image moves in a random direction, by a length that rises from 0.05 to 3 mm by trial."""
    moves = np.random.default_rng(trial).normal(size=(4, 2, 3))
    length = np.geomspace(0.05, 3, trials)[trial]
    moves *= length / np.linalg.norm(moves, axis=2, keepdims=True) * [[1], [0.5]]
    return moves.reshape(4, 6) * [[0], [1], [1], [1]]


def tibia_moves(trial, trials):
    """From a random image on, the tibia slides 0.5 to 3 mm, but not into the joint, or turns up to 2°."""
    rng, move = np.random.default_rng(trial), np.zeros(6)
    if trial % 3 == 2:
        move[5] = rng.choice([-1, 1]) * rng.uniform(1, 2)
    else:
        direction = rng.normal(size=3) * [1, 1, 0.3]
        direction[1] = abs(direction[1])
        move[:3] = np.geomspace(0.5, 3, trials)[trial] * direction / np.linalg.norm(direction)
    return np.outer(np.arange(4) >= rng.integers(1, 4), move)


def restless_tibia_moves(trial, trials):
    """The tibia lies somewhere else in each later image, 0.5 to 3 mm from where it began."""
    slides = np.random.default_rng(trial).normal(size=(4, 6)) * [1, 1, 0.3, 0, 0, 0]
    slides[:, 1] = np.abs(slides[:, 1])
    slides *= np.geomspace(0.5, 3, trials)[trial] / np.linalg.norm(slides, axis=1, keepdims=True)
    return slides * [[0], [1], [1], [1]]


MOVES = {"rigid": rigid_moves, "tibia": tibia_moves, "tibia, in every image": restless_tibia_moves}


def breathing(trial, trials):
    liver = subjects.SimulatedLiver(seed=trial)
    breaths = np.append(0, np.random.default_rng(trial).uniform(-0.5, 1, 4))
    breaths *= np.linspace(2, 8, trials)[trial] / np.abs(breaths).max()
    still, moved = (np.abs(liver.series(each, seed=trial, noise=0.005)) for each in (None, breaths))
    still_ms, *maps_ms = (
        fit(images, liver.tsl_ms, T1rhoOptions(motion=mode), Run(), voxel_mm=tuple(liver.voxel_mm)).maps[
            "t1rho_ms"
        ]
        for images, mode in ((still, "none"), (moved, "auto"), (moved, "none"))
    )
    return [np.mean(np.abs(each / still_ms - 1)[still[..., 0] > 0.3] > 0.1) for each in maps_ms]


def labels_followed(knee, scan, labels, affine):
    """The worst layer's error with `labels` carried from `scan`, and with them placed by their header."""
    image = Scan(knee.images[..., 0], affine)
    carried = carry_overlays(scan, {"labels": Scan(labels, scan.affine)}, image, knee.voxel_mm, Run())
    placed = carried.overlays["labels"], volume.resample(labels, scan.affine, affine, knee.labels.shape)
    return [np.abs(knee.medians_ms(knee.whole, each) / knee.still_ms - 1).max() for each in placed]


def anatomy_move(trial):
    move = np.random.default_rng(trial).normal(size=(2, 3))
    return (5 * move / np.linalg.norm(move, axis=1, keepdims=True)).ravel()


def measured_rows(trials):
    knee = subjects.knee_3d_layers()
    for what, moves_of in MOVES.items():
        series = (
            subjects.moved_3d(knee, moves_of(n, trials), tibia_only=what != "rigid") for n in range(trials)
        )
        row(
            f"Measured knee, {what}",
            ([knee.worst_layer(each, m) for m in ("auto", "none")] for each in series),
        )
    images, dess, drawn = (
        nibabel.load(subjects.KNEE_3D / f"{name}.nii.gz") for name in ("images", "dess", "labels_on_dess")
    )

    def followed(move):
        turn = Rotation.from_rotvec(move[3:], degrees=True).as_matrix()
        centre = nibabel.affines.apply_affine(dess.affine, np.divide(dess.shape, 2))
        header = nibabel.affines.from_matvec(turn, centre - turn @ centre + move[:3]) @ dess.affine
        return labels_followed(
            knee, Scan(np.asarray(dess.dataobj), header), np.asarray(drawn.dataobj), images.affine
        )

    row("Measured knee, labels on its DESS scan", [followed(np.zeros(6))])
    row("The same, its header 5 mm and 5° off", (followed(anatomy_move(n)) for n in range(trials // 2)))


def simulated_rows(trials):
    subject, other = SimulatedKnee(tsl_ms=[0, 10, 30, 60]), SimulatedKnee((280, 280, 48))
    knee = subjects.Layers(np.abs(subject.series()), subject.tsl_ms, subject.voxel_mm, subject.layers())
    for what, moves_of in MOVES.items():
        keyword = "moves" if what == "rigid" else "tibia_moves"
        series = (np.abs(subject.series(**{keyword: moves_of(n, trials)})) for n in range(trials))
        row(
            f"Simulated knee, {what}",
            ([knee.worst_layer(each, m) for m in ("auto", "none")] for each in series),
        )

    def followed(trial):
        points = other.before(anatomy_move(trial))
        scan = other.paint(points, subjects.other_contrast)
        scan += np.random.default_rng(trial).normal(0, 0.02, scan.shape)
        return labels_followed(knee, Scan(scan, other.affine), other.layers(points), subject.affine)

    row("Simulated knee, labels on a scan 5 mm and 5° away", map(followed, range(trials // 2)))
    row("Simulated liver, breathing 2 to 8 mm", (breathing(n, trials) for n in range(trials)))


def main(trials=6):
    print("| Series | Trials | Error, % | Uncorrected, % |\n|---|---|---|---|")
    if measured.DATA.is_dir():
        measured_rows(trials)
    simulated_rows(trials)


if __name__ == "__main__":
    main()
