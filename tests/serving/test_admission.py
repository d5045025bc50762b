import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scanside.errors import BusyError, LimitError, StoppedError
from scanside.runtime.memory import cgroup_limits
from scanside.serving.admission import Admission

NORMAL, URGENT = False, True


def keep_waiting():
    pass


def give_up():
    raise StoppedError


def test_a_full_queue_refuses_only_its_own_kind():
    admission = Admission(1000, max_requests=2)
    first, _ = admission.enter(NORMAL, 1), admission.enter(NORMAL, 1)
    with pytest.raises(BusyError, match="queue is full"):
        admission.enter(NORMAL, 1)
    admission.enter(URGENT, 1)
    admission.leave(first)
    admission.enter(NORMAL, 1)
    assert admission.claimed_bytes == 3


def test_what_can_never_fit_is_too_large_and_not_busy():
    admission = Admission(1000, 8)
    with pytest.raises(LimitError, match="SCANSIDE_MEMORY_BUDGET_BYTES"):
        admission.enter(NORMAL, 901)
    with pytest.raises(LimitError):
        admission.wait_for_memory(admission.enter(NORMAL, 400), 501, keep_waiting)


def test_an_urgent_request_finds_memory_behind_any_load():
    admission = Admission(1000, 8)
    admission.wait_for_memory(admission.enter(NORMAL, 400), 500, give_up)
    with pytest.raises(BusyError):
        admission.enter(NORMAL, 1)
    admission.wait_for_memory(admission.enter(URGENT, 40), 60, give_up)
    assert admission.claimed_bytes == 1000


def test_work_waits_for_memory_and_starts_when_it_is_freed():
    admission = Admission(1000, 8)
    first, second = admission.enter(NORMAL, 100), admission.enter(NORMAL, 100)
    admission.wait_for_memory(first, 600, give_up)
    waited = threading.Event()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(admission.wait_for_memory, second, 600, waited.set)
        assert waited.wait(30) and not waiting.done()
        admission.leave(first)
        waiting.result(30)
    assert admission.claimed_bytes == 700


def test_queued_uploads_never_wait_for_each_other_forever():
    admission = Admission(1000, 8)
    first, second = admission.enter(NORMAL, 200), admission.enter(NORMAL, 200)
    with pytest.raises(BusyError):
        admission.wait_for_memory(first, 600, keep_waiting)
    admission.leave(first)
    with pytest.raises(BusyError):  # It would take the memory that the next one needs.
        admission.enter(NORMAL, 200)
    admission.wait_for_memory(second, 600, give_up)


def test_a_small_urgent_request_waits_for_no_large_one():
    admission = Admission(1000, 8)
    running, queued = admission.enter(URGENT, 100), admission.enter(URGENT, 100)
    admission.wait_for_memory(running, 700, give_up)
    waited = threading.Event()
    with ThreadPoolExecutor() as threads, running:
        threads.submit(admission.wait_for_memory, queued, 100, waited.set)
        assert waited.wait(30)
        admission.wait_for_memory(admission.enter(URGENT, 40), 60, give_up)
        assert not queued.working_bytes


def test_reserved_memory_takes_no_place_and_is_given_up_before_others_are_refused():
    admission = Admission(1000, max_requests=1)
    kept, idle, also_idle = admission.reserve(), admission.reserve(), admission.reserve()
    for claim in (kept, idle, also_idle):
        claim.grow(100)
        claim.give_up = lambda claim=claim: claim is not kept
    request = admission.enter(NORMAL, 200)
    assert admission.claimed_bytes == 400
    with pytest.raises(BusyError):
        idle.grow(1)
    admission.wait_for_memory(request, 600, give_up)
    assert admission.claimed_bytes == 900


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(["enter", "hold", "work", "leave"]), st.integers(0, 700)), max_size=30)
)
def test_claims_never_pass_the_budget(steps):
    admission, claims = Admission(1000, 5), []
    for step, size in steps:
        claim = claims[size % len(claims)] if claims else None
        try:
            if step == "enter" or claim is None:
                claims.append(admission.enter(size % 2 == 0, size))
            elif step == "hold":
                admission.hold(claim, size)
            elif step == "work" and not claim.working_bytes:
                admission.wait_for_memory(claim, size, give_up)
            elif step == "leave":
                admission.leave(claim)
                claims.remove(claim)
        except (BusyError, LimitError, StoppedError):
            pass
        assert admission.claimed_bytes == sum(c.upload_bytes + c.working_bytes for c in claims) <= 1000


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/a.slice/b.service", {"a.slice/memory.max": "4096", "a.slice/b.service/memory.max": "max"}),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "4096"}),
    ],
    ids=["container", "systemd", "cgroup-v1"],
)
def test_the_limit_of_a_control_group_is_found(tmp_path, membership, files):
    contents = {"proc/self/cgroup": membership} | {
        f"sys/fs/cgroup/{name}": text for name, text in files.items()
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_limits(tmp_path)) == [4096]
