"""Prints each model's agreement with the CPU. For NUMBA_ENABLE_CUDASIM=1, which is read on import."""

from numba.cuda.core import config

from scanside.t1rho.gpu import chunks
from scanside.t1rho.tiles import Stack
from tests.gpu.cases import EACH_MODEL, agreement, in_turn, noise_of, on_cpu

if __name__ == "__main__":
    assert config.ENABLE_CUDASIM
    gpu = chunks.Gpu(0)
    for case in EACH_MODEL:
        fitter, signals = case.fitter(), case.signals(30)
        print(
            case,
            agreement(
                gpu.fit(Stack(signals, None), fitter, noise_of(fitter), in_turn), on_cpu(signals, fitter)
            ),
        )
