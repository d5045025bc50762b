"""What the node makes of a set from its headers: proven, plausible, or refused."""

import itertools

import numpy as np
import pytest

from scanside.errors import InputError
from scanside.formats.dicom.frames import read_frames
from scanside.formats.dicom.series import group_series
from scanside.formats.files.file import memory_file
from scanside.formats.limits import Reading
from scanside.gateways.site import Rule
from scanside.jobs.catalog import JOBS
from tests.formats import scans

IMAGES, _ = scans.decays((4, 4, 5))
AFFINE = scans.affine_of()
TIMES = {"tsl_ms": scans.TSL_MS}


def verdicts(files, job="t1rho", options=TIMES, **keys):
    to = {"ae_title": "MR1", "host": "localhost", "port": 104}
    rule = Rule(match={"Modality": "MR"}, job=job, options=options, send_to=to, **keys)
    frames = read_frames(
        [memory_file("images", "", str(n), f.content) for n, f in enumerate(files)], None, Reading()
    )
    found = []
    for scan in rule.scans.scans_among(group_series(frames)):
        own = [files[int(frame.file.name)] for series in scan for frame in series.frames]
        try:
            proven = rule.scans.is_proven(scan)
            JOBS[job].prepare({next(iter(JOBS[job].parts)): list(dict.fromkeys(own))}, rule.scans.options)
            found.append("proven" if proven else "plausible")
        except InputError:
            found.append("refused")
    return found


def in_order(datasets):
    return [scans.uploads([dataset])[0] for dataset in datasets]


def slice_by_slice(**tags):
    """As GE numbers them."""
    series = sorted(
        scans.one_series(IMAGES, AFFINE, **tags), key=lambda image: (image.InstanceNumber - 1) % 5
    )
    for number, image in enumerate(series, 1):
        image.InstanceNumber = number
    return series


def without_comments(series):
    for image in series:
        del image.ImageComments
    return series


PROVABLE = {
    "counted by time": (lambda: scans.one_series(IMAGES, AFFINE, ImagesInAcquisition=20), {"options": {}}),
    "counted by slice": (lambda: slice_by_slice(ImagesInAcquisition=20), {}),
    "slices in the rule": (slice_by_slice, {"slices": 5}),
    "counted per series": (lambda: scans.series_per_time(IMAGES, AFFINE, ImagesInAcquisition=5), {}),
    "counted over series": (lambda: scans.series_per_time(IMAGES, AFFINE, ImagesInAcquisition=20), {}),
    "enhanced": (
        lambda: [scans.enhanced(scans.one_series(IMAGES, AFFINE)[n : n + 5]) for n in (0, 5, 10, 15)],
        {},
    ),
    "field map": (lambda: scans.field_map(AFFINE, 2)[0], {"job": "shim", "options": {}}),
    "one slice's field map": (lambda: scans.field_map(AFFINE, 1)[0], {"job": "shim", "options": {}}),
}


@pytest.mark.parametrize("name", PROVABLE)
def test_only_the_whole_set_gets_through(name):
    build, keys = PROVABLE[name]
    files = in_order(build())
    count, rng = len(files), np.random.default_rng(0)
    assert verdicts(files, **keys) == ["proven"]
    parts = [range(end) for end in range(1, count)] + [range(start, count) for start in range(1, count)]
    parts += [rng.permutation(count)[: rng.integers(1, count)] for _ in range(10)]
    # Each slice, and each time, in both numberings.
    parts += [
        [n for n in range(count) if n % step != lost] for step in (4, 5) for lost in range(min(step, count))
    ]
    for part in parts:
        assert set(verdicts([files[n] for n in part], **keys)) == {"refused"}, list(part)


def test_without_a_count_a_set_is_at_best_plausible():
    files = in_order(slice_by_slice())
    assert verdicts(files) == verdicts(files[:-4]) == ["plausible"]
    assert verdicts(files[4:]) == verdicts(files[:8] + files[12:]) == ["refused"]
    field_map = in_order(without_comments(scans.field_map(AFFINE, 2)[0]))
    assert verdicts(field_map, "shim", {}) == ["plausible"]


def test_a_slab_from_the_middle_is_a_choice_unless_the_rule_counts_slices():
    slab = in_order(slice_by_slice(ImagesInAcquisition=20))[4:-4]
    assert verdicts(slab) == ["plausible"]
    assert verdicts(slab, slices=5) == ["refused"]
    middle_times = in_order(scans.one_series(IMAGES, AFFINE, ImagesInAcquisition=20))[5:-5]
    assert verdicts(middle_times, options={}) == ["refused"]


@pytest.mark.parametrize("numbered", [slice_by_slice, lambda: scans.one_series(IMAGES, AFFINE)])
@pytest.mark.parametrize("options", [{}, TIMES])
def test_a_set_that_stops_early_is_never_fitted_from_fewer_times(numbered, options):
    series = numbered()
    files = in_order(series)
    for end in range(1, len(files)):
        if verdicts(files[:end], options=options) != ["refused"]:
            assert end % 4 == 0 and len({image.EchoTime for image in series[:end]}) == 4, end


def test_a_field_map_that_stops_early_is_refused_even_without_its_comments():
    for slices in (1, 2, 3):
        files = in_order(without_comments(scans.field_map(AFFINE, slices)[0]))
        for end in range(1, len(files)):
            assert verdicts(files[:end], "shim", {}) == ["refused"], (slices, end)


ASCCONV = b"### ASCCONV BEGIN ###\nsKSpace.lImagesPerSlab = %d\nsSliceArray.lSize\t = \t%d\n\n"


@pytest.mark.parametrize(
    ("tags", "element"),
    [
        ({"MRAcquisitionType": "2D"}, (0x00291020, "OB", ASCCONV % (64, 5))),
        ({"MRAcquisitionType": "3D"}, (0x00291020, "OB", ASCCONV % (5, 1))),
        ({"Manufacturer": "Philips Medical Systems"}, (0x20011018, "SL", 5)),
    ],
)
def test_the_vendors_headers_count_slices(tags, element):
    series = slice_by_slice(**tags)
    for image in series:
        image.add_new(*element)
    assert verdicts(in_order(series)) == ["proven"]
    assert verdicts(in_order(series[:-4])) == ["refused"]


def test_a_counted_set_may_have_gaps_where_philips_calculated_images_were():
    series = slice_by_slice(Manufacturer="Philips Medical Systems")
    for image in series:
        image.InstanceNumber += (image.InstanceNumber - 1) // 4
        image.add_new(0x20011018, "SL", 5)
    assert verdicts(in_order(series)) == ["proven"]


def test_a_rule_may_not_overrule_recorded_times():
    assert verdicts(in_order(slice_by_slice()), options={"tsl_ms": [0, 20, 40, 80]}) == ["refused"]


def test_series_per_time_need_the_rules_times():
    assert verdicts(in_order(scans.series_per_time(IMAGES, AFFINE)), options={}) == ["refused"]


@pytest.mark.parametrize(("kept", "first"), [(20, "proven"), (15, "refused")])
def test_a_repeated_scan_is_never_mixed_with_the_one_before(kept, first):
    before, again = (scans.series_per_time(IMAGES, AFFINE) for _ in range(2))
    for image in again:
        image.SeriesNumber += kept // 5
        image.SeriesInstanceUID += ".2"
    assert verdicts(in_order(itertools.chain(before[:kept], again)), slices=5) == [first, "proven"]
