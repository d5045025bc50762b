"""The child processes that native decoders run in."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from scanside.formats.isolated import process
from tests.formats.reading import b1_input, refused
from tests.formats.scans import coil, mat73

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux keeps a child to fork from.")


def reads_right(factor=1):
    return np.array_equal(b1_input(mat73(b1=factor * coil())).values, factor * coil())


def keeper():
    return psutil.Process(process._idle["hdf5"][-1]._process.pid)


def waiting():
    while not (forks := [fork for fork in keeper().children() if fork.status() == psutil.STATUS_SLEEPING]):
        pass
    return forks[0]


def test_no_process_decodes_two_requests():
    assert reads_right()
    first_keeper, first = keeper(), waiting()
    assert reads_right(2)
    first.wait(10)
    assert keeper() == first_keeper


def test_a_decoder_that_died_while_idle_is_replaced():
    assert reads_right()
    dying = process._idle["hdf5"][-1]._process
    assert reads_right()
    dying.terminate()
    dying.wait()
    assert reads_right(2)


def test_a_decoder_that_overruns_is_ended_and_the_next_is_sound(monkeypatch):
    slow = mat73(b1=np.ones((256, 256, 16, 4), np.complex64))
    with monkeypatch.context() as patch:
        patch.setattr(process, "_LEAST_TIMEOUT_S", 1e-5)
        patch.setattr(process, "_SLOWEST_BYTES_PER_S", np.inf)
        refused("damaged", b1_input, slow)
    assert reads_right()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_and_forked_callers_get_their_own_arrays():
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(reads_right, range(1, 13)))
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert all(forks.map(reads_right, range(1, 13), 1))
    assert reads_right()
