"""A channel whose GPU is the host, so that everything around the CUDA calls runs anywhere."""

from contextlib import nullcontext

import numpy as np

from scanside.runtime.simd.cpu import compiled
from scanside.runtime.simd.tracing import leaves, rebuilt
from scanside.t1rho.gpu import chunks


class HostChannel:
    """Runs the instructions that are traced for a CUDA thread. What is not uploaded is garbage."""

    memory_kind = "cpu"

    def __init__(self, index, size):
        self.host, self.memory = np.full((2, size), 7, np.float32)

    def in_use(self):
        return nullcontext()

    def wait(self):
        pass

    def upload(self, span):
        self.memory[span] = self.host[span]

    def download(self, span):
        self.host[span] = self.memory[span]

    def address(self, place):
        return place.within(self.memory).ctypes.data

    def launch(self, program, *places, **constants):
        self.run(program, rebuilt(places, (place.within(self.memory) for place in leaves(places))), constants)

    def run(self, program, arrays, constants):
        compiled(program, lanes=1, **constants)(*arrays)


class NumpyChannel(HostChannel):
    """Compiles nothing, and rounds differently."""

    def run(self, program, arrays, constants):
        with np.errstate(all="ignore"):
            program(*arrays, **constants)


def install(monkeypatch, channel, floats=2**15):
    monkeypatch.setattr(chunks, "Channel", channel)
    monkeypatch.setattr(chunks, "_CHANNEL_FLOATS", floats)
