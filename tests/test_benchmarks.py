"""The benchmarks leave out no feature, and time no wrong answer."""

from typing import Literal, get_args, get_origin

import numpy as np
import pytest

from benchmarks import replies
from benchmarks.cases import CASES
from benchmarks.formats import Files
from benchmarks.harness import peak_bytes
from benchmarks.requests import Request, Shelf
from scanside.formats.parts.gathering import _ARRAY_FORMATS
from scanside.jobs.catalog import JOBS


def choices(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {True, False} if annotation is bool else set().union(*map(choices, get_args(annotation)))


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_part_option_and_choice_has_a_case(job):
    calls = [case.arguments for case in CASES if case.job is job]
    assert {name for call in calls for name in call} == {*job.parts, *job.options.model_fields}
    for name, field in job.options.model_fields.items():
        assert choices(field.annotation) <= {call.get(name, field.default) for call in calls}, name


def test_every_array_format_has_a_case(tmp_path):
    shelf, starts = Shelf("tiny", tmp_path), []
    for case in CASES:
        main = case.arguments.get(next(iter(case.job.parts)))
        if isinstance(main, Files) and not (case.is_measured or main.storescu):
            starts += [path.read_bytes()[:352] for path in Request(case, shelf).main]
    for name, is_own in _ARRAY_FORMATS:
        assert any(map(is_own, starts)), name


@pytest.mark.parametrize("format", ["npz", "nifti", "mat", "json", "csv", "html"])
def test_a_reply_for_other_images_does_not_pass(format, tmp_path):
    request = Request(CASES[0], Shelf("tiny", tmp_path))
    request.options["format"] = format

    def essence():
        return replies.essence(format, b"".join(request.solve().encode().chunks))

    first = essence()
    assert essence() == first
    request.parts["images"] = request.parts["images"] ** 1.1
    assert essence() != first


def test_memory_counts_what_was_freed_before_the_end():
    assert 90e6 < peak_bytes(lambda: np.ones(10**8, np.uint8).sum()) < 130e6
