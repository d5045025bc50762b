"""The T1ρ or multi-echo scan among arrays: one stack, or a file per time, perhaps in a dcm2niix folder."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scanside.errors import InputError
from scanside.formats.arrays.lazy import LazyArray
from scanside.formats.parts.components import from_volumes
from scanside.formats.parts.image_types import MAGNITUDE, REAL, is_acquired, says_field_map
from scanside.formats.parts.request_files import Fits, Found, RequestFiles, refuse_option
from scanside.formats.parts.series_choice import BaseSeries, Exam, SeriesFacts
from scanside.formats.parts.stacking import StackAxis, by_component, stack_components
from scanside.formats.t1rho.preparations import Timing, frequency_in
from scanside.formats.t1rho.recording import Recording
from scanside.formats.t1rho.scan_choice import choose_scan, field_maps_error
from scanside.formats.t1rho.time_sources import recorded_times
from scanside.formats.t1rho.times import ECHO_TIME, SPIN_LOCK_TIME, same_times
from scanside.volume import Grid

_TIME_AXIS = StackAxis("time_axis", "times", count_is_checked=True)
_NO_FACTS = SeriesFacts(0, Exam(("", "")), "", "", 0.0, is_derived=False, is_3d=False)
_BIDS_MAP = re.compile(r"sub-[^/]*_(?:[TRSM][012](?:star)?|PD|Chi|TB1|RB1)map$")


@dataclass(frozen=True, eq=False)
class ConvertedSeries(BaseSeries):
    """The files whose sidecars name one series."""

    files: list[Found]
    time_key: str

    @cached_property
    def facts(self) -> SeriesFacts:
        """Those of its first sidecar."""
        return _facts(self.files[0].holder.sidecar)

    @cached_property
    def _components(self) -> dict[str, list[Found]]:
        return by_component(self.files)

    @property
    def volumes(self) -> int:
        """The volumes of its commonest component that lie on its first file's grid."""
        grid = _grid(self.files[0])
        return max(
            sum(_volumes(found) for found in group if grid.matches(_grid(found)))
            for group in self._components.values()
        )

    @property
    def is_localiser(self) -> bool:
        """Whether it has several planes, each of which dcm2niix writes as a file."""
        return len(self.files) > 2 and self.volumes == len(self._components) == 1

    @property
    def is_leading(self) -> bool:
        """Whether it has magnitude or real images."""
        return MAGNITUDE in self._components or REAL in self._components

    @property
    def is_field_map(self) -> bool:
        """Whether a sidecar's text, type or unit shows B1+ maps."""
        return any(map(_is_field_map, self.files))

    @property
    def records_spin_lock(self) -> bool:
        """Whether its sidecar has `SpinLockTime`, or the key that `tsl_tag` names."""
        return not {self.time_key, SPIN_LOCK_TIME}.isdisjoint(self.files[0].holder.sidecar)

    def shares_grid_with(self, other: "ConvertedSeries") -> bool:
        """Whether both are one patient's, on one grid."""
        return self.facts.exam.is_same(other.facts.exam) and _grid(self.files[0]).matches(
            _grid(other.files[0])
        )

    def describe(self) -> str:
        """As `7 (4 images of 12×10×5)`."""
        return f"{self.number} ({self.volumes} images of {'×'.join(map(str, self.files[0].array.shape[:3]))})"


def read_arrays(inputs: RequestFiles, numbers: Sequence[int], timing: Timing, axis: int | None) -> Recording:
    """The scan's images: in order of the times that separate files record, or else in the order sent."""
    arrays = inputs.main_arrays(_images_test(inputs, timing.count, axis))
    if axis is None:
        arrays = _with_components_joined(arrays, timing)
    arrays, series = _chosen(arrays, numbers, timing, inputs)
    if len(arrays) > 1 and any(_sidecar(found, "UsePhilipsFloatNotDisplayScaling") == 0 for found in arrays):
        raise InputError(
            "images: these Philips images were converted with display scaling, which differs between series. "
            "Convert them with dcm2niix -p y, or send the DICOM."
        )
    facts = _facts(arrays[0].holder.sidecar)
    as_acquired = timing.keeps_order(facts, len(series))
    groups = {
        name: _in_order(group, as_acquired, timing, inputs) for name, group in by_component(arrays).items()
    }
    known = [times for group in groups.values() if (times := recorded_times(inputs, group, timing))]
    # Files that are sorted by their times no longer pair with those that keep the order sent.
    unpaired = 0 < len(known) < len(groups) and len(arrays) > len(groups)
    if unpaired or not all(same_times(times.ms, known[0].ms) for times in known):
        raise InputError(
            f"images: the {' and '.join(groups)} files do not record the same times. Send matching pairs, "
            "each file with its sidecar."
        )
    stack = stack_components("images", groups, replace(_TIME_AXIS, position=axis), inputs.reading)
    leading = next(iter(groups.values()))
    if stack.kind == "NIfTI" and axis is None and len(arrays[0].array.shape) == 3 and len(leading) == 1:
        inputs.reading.warn("The NIfTI image has three axes, and the third was taken as time, not as slices.")
    counts = [stack.count] if len(leading) == 1 else [_volumes(found, axis) for found in leading]
    each = list(zip(leading, counts, strict=True))
    return Recording(
        stack=stack,
        times=known[0] if known else None,
        facts=facts,
        frequencies=[hz for found, count in each for hz in _frequencies(found, count)],
        echoes=[echo for found, count in each for echo in [_echo(found)] * count],
        series=series,
        names=[found.holder.stem for found in leading] if leading[1:] else (),
        is_one_array=len(leading) == 1,
    )


def _images_test(inputs: RequestFiles, count: int | None, axis: int | None) -> Fits:
    """Which variables could be the images: in a lone file, those with as many images as there are times."""
    if len(inputs.main.holders) != 1:
        return lambda array: len(array.shape) in (2, 3, 4) and min(array.shape[:2]) > 1
    holder = inputs.main.holders[0]
    if "b1" in map(str.lower, holder.arrays) and not inputs.named("images", holder):
        b1 = next(array for name, array in holder.arrays.items() if name.lower() == "b1")
        if b1.dtype.kind == "c" and all(a is b1 or a.size < b1.size for a in holder.arrays.values()):
            raise field_maps_error()
    embedded = inputs.named("tsl_ms", holder)
    count = count or (embedded.size if embedded else None)
    # A volume on a stack's own grid is a mask or a map.
    grids = {array.shape[:3] for array in holder.arrays.values() if len(array.shape) == 4}

    def fits(array: LazyArray) -> bool:
        axes = len(array.shape)
        is_stack = axes in (3, 4) and array.shape not in grids
        return is_stack and count in (None, array.shape[(-1 if axis is None else axis) % axes])

    return fits


def _with_components_joined(arrays: list[Found], timing: Timing) -> list[Found]:
    """Where each file is one time, its three or four volumes are the components of one complex image."""
    keys = (SPIN_LOCK_TIME, ECHO_TIME) if timing.tag is None else (timing.tag.name, SPIN_LOCK_TIME, ECHO_TIME)
    alike = defaultdict(list)
    for found in arrays:
        if found.array.shape[3:] in ((3,), (4,)) and found.array.dtype.kind != "c":
            alike[found.array.shape, re.sub(r"[\d.]+", "", _facts(found.holder.sidecar).description)].append(
                found
            )
    joined: dict[Found, Found] = {}
    for files in alike.values():
        times = [
            next((t for key in keys if (t := _sidecar(found, key)) is not None), None) for found in files
        ]
        one_time_each = all(isinstance(time, int | float) for time in times) and len(set(times)) > 1
        if files[1:] and (timing.count == len(files) if timing.count else one_time_each):
            joined |= {found: Found(found.holder, from_volumes("images", found.array)) for found in files}
    return [joined.get(found, found) for found in arrays]


def _chosen(
    arrays: list[Found], numbers: Sequence[int], timing: Timing, inputs: RequestFiles
) -> tuple[list[Found], list[int]]:
    """The scan's files, and its series' numbers. A file whose sidecar names no series is always kept."""
    if len(arrays) == 1 and not (arrays[0].holder.sidecar or numbers):
        return arrays, []
    acquired = [found for found in arrays if _is_acquired(found)]
    numbered = {_echo(found)[0] for found in acquired}
    named = [found for found in arrays if _echo(found)[0] in set(numbers) - numbered]
    # Files that all look computed were sent on purpose, unless they are a folder's several series.
    kept = acquired + named or (arrays if len({_echo(found)[0] for found in arrays}) == 1 else [])
    groups = defaultdict(list)
    for found in kept:
        facts = _facts(found.holder.sidecar)
        groups[facts.number, facts.exam.patient, facts.description].append(found)
    unnamed = groups.pop((0, ("", ""), ""), [])
    if unnamed and all(map(_is_field_map, kept)):
        raise field_maps_error()
    if not any(number for number, _, _ in groups):
        refuse_option("series", numbers or None, "files that give no series number")
    if kept and len(groups) < 2 and not numbers and not any(map(_is_field_map, kept)):
        return kept, [number for number, _, _ in groups if number]
    time_key = timing.tag.name if timing.tag else SPIN_LOCK_TIME
    available = [ConvertedSeries(groups[key], time_key) for key in sorted(groups)]
    unnamed = [found for found in unnamed if not _is_field_map(found)]
    if unnamed and all(series.is_field_map for series in available):
        return unnamed, []
    chosen = choose_scan(available, numbers, timing, inputs.reading)
    files = [found for series in chosen for found in series.files]
    if not numbers:  # The order in which they were sent stands.
        files = [found for found in kept if found in files or found in unnamed]
    return files, [series.number for series in chosen if series.number]


def _in_order(files: list[Found], as_acquired: bool, timing: Timing, inputs: RequestFiles) -> list[Found]:
    if as_acquired:
        return sorted(files, key=_echo) if all(_echo(found)[1] for found in files) else files
    times, given = recorded_times(inputs, files, timing), timing.given
    if (
        times
        and len(times.ms) == len(files)
        and (not given or same_times(sorted(given.ms), sorted(times.ms)))
    ):
        return [files[index] for index in sorted(range(len(files)), key=times.ms.__getitem__)]
    return files


def _facts(sidecar: Mapping[str, object]) -> SeriesFacts:
    if not sidecar:
        return _NO_FACTS

    def text(*keys: str) -> str:
        return next((str(sidecar[key])[:64] for key in keys if key in sidecar), "")

    return SeriesFacts(
        number=int(_number(sidecar.get("SeriesNumber"))),
        exam=Exam((text("PatientID"), text("PatientName"))),
        sequence=text("SequenceName", "PulseSequenceName"),
        description=text("SeriesDescription", "ProtocolName"),
        repetition_ms=1e3 * _number(sidecar.get("RepetitionTime")),
        is_derived=_image_type(sidecar).startswith("DERIVED"),
        is_3d=text("MRAcquisitionType") == "3D",
        spin_lock_hz=_number(sidecar.get("SpinLockFrequency")) or None,
    )


def _frequencies(found: Found, count: int) -> list[float | None]:
    stated = _sidecar(found, "SpinLockFrequency")
    if not isinstance(stated, list):
        return [frequency_in(_facts(found.holder.sidecar))] * count
    if len(stated) not in (1, count):
        raise InputError(
            f"images: the sidecar of {found.holder.label} has {len(stated)} spin-lock frequencies for "
            f"{count} images. Correct it."
        )
    return [_number(hz) or None for hz in stated] * (count // len(stated))


def _is_acquired(found: Found) -> bool:
    vendor = str(_sidecar(found, "Manufacturer"))
    return is_acquired(_image_type(found.holder.sidecar), vendor) and not _BIDS_MAP.search(found.holder.stem)


def _is_field_map(found: Found) -> bool:
    said = " ".join(str(_sidecar(found, key)) for key in ("ImageComments", "PulseSequenceDetails"))
    per_volt = str(_sidecar(found, "Units")).upper().endswith("T/V")
    return per_volt or says_field_map(_image_type(found.holder.sidecar), said)


def _grid(found: Found) -> Grid:
    return found.holder.grid(found.array.shape[:3])


def _echo(found: Found) -> tuple[int, int]:
    return int(_number(_sidecar(found, "SeriesNumber"))), int(_number(_sidecar(found, "EchoNumber")))


def _volumes(found: Found, axis: int | None = None) -> int:
    shape = found.array.shape
    return shape[axis] if axis is not None else math.prod(shape[3:])


def _image_type(sidecar: Mapping[str, object]) -> str:
    values = sidecar.get("ImageType")
    return "\\".join(map(str, values))[:256] if isinstance(values, list) else ""


def _sidecar(found: Found, key: str) -> object:
    return found.holder.sidecar.get(key)


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0.0
