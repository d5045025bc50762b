import numpy as np
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import CHECKS, load_all_checks

from scanside import samples
from scanside.jobs.catalog import JOBS
from tests.api.wire import detail
from tests.formats.scans import nifti
from tests.servers import npy

QUICK = settings(
    derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
HEAD, KNEE = samples.head((12, 12, 2)), samples.knee((12, 12, 1))
FILES = {"shim": {"b1": npy(HEAD.b1), "mask": npy(HEAD.mask)}, "t1rho": {"images": npy(KNEE.images)}}
FILES["pulse"] = FILES["shim"] | {"b1": nifti(HEAD.b1, np.diag([15.0, 15, 20, 1])).content}
NEEDED = {
    "t1rho": {"tsl_ms": ",".join(map(str, KNEE.tsl_ms))},
    "pulse": {"b1_unit": "nT/V", "flip_angle_deg": "8", "pulse_ms": "1"},
}


def test_the_description_lists_every_part_and_option(api):
    paths = api.get("/openapi.json").json()["paths"]
    for job in JOBS.values():
        form = paths[f"/v1/{job.name}"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
        assert set(form["properties"]) == {*job.parts, *job.options.model_fields}
        assert all(field["description"] for field in form["properties"].values())


def test_unknown_routes_answer_as_problems(api):
    assert "/docs" in detail(api.get("/v1/shims"), 404)
    assert api.get("/v1/shim").headers["allow"] == "POST"


def test_schemathesis_finds_no_reply_outside_the_description(service):
    schema = schemathesis.openapi.from_url(f"{service.url}/openapi.json")
    schema.validate()
    load_all_checks()
    names = [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
    ]
    modes = st.sampled_from(schemathesis.GenerationMode)

    @settings(QUICK, max_examples=120)
    @given(modes.flatmap(lambda mode: schema.as_strategy(generation_mode=mode)))
    def check(case):
        case.call_and_validate(checks=CHECKS.get_by_names(names))

    check()


EDGES = [
    "0",
    "-1",
    "1",
    "2",
    "0.5",
    "1e-300",
    "1e300",
    "inf",
    "-inf",
    "9" * 30,
    "",
    "true",
    "1,2",
    "0:1",
    "a=b",
    "\0",
    "é",
]


@st.composite
def odd_options(draw):
    job = JOBS[draw(st.sampled_from(sorted(JOBS)))]
    names = st.sampled_from(sorted(job.options.model_fields))
    return job.name, draw(st.dictionaries(names, st.sampled_from(EDGES), min_size=1, max_size=2))


def test_odd_options_on_valid_files_are_solved_or_refused(api):
    """Generated files never get past the readers, so this is what reaches the solvers."""

    @settings(QUICK, max_examples=250)
    @given(odd_options())
    def check(request):
        job, options = request
        reply = api.post(f"/v1/{job}", files=FILES[job], data=NEEDED.get(job, {}) | options)
        assert reply.status_code in (200, 413, 422)

    check()
