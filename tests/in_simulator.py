"""Check the CUDA kernels in numba's simulator.

usage: NUMBA_ENABLE_CUDASIM=1 python tests/in_simulator.py
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kernel_checks import CHECKS, CPU, REAL_PANEL_CHECKS, network, propagation
from numba.cuda.simulator import kernel as simulator

from holoserve.models.kernels import pixels
from holoserve.models.kernels.cuda import cuda_kernels

SHAPES = dict.fromkeys(REAL_PANEL_CHECKS, (9, 13)) | {
    propagation: (7, 9),
    network: (37, 69),
}  # the network spans four tiles


class InTurn:
    """Runs a block's threads one at a time from barrier to barrier. numba's own way polls, at many times the cost."""

    def __init__(self, kernel, blocks, threads, debug):
        self.kernel, self.places = kernel, list(np.ndindex(*threads))
        self.turn, self.barrier = threading.Lock(), threading.Barrier(len(self.places), timeout=120)

    def run(self, block, *arguments):
        def one(place):
            thread = threading.current_thread()
            thread.blockIdx, thread.threadIdx = simulator.Dim3(*block), simulator.Dim3(*place)
            thread.syncthreads = self.syncthreads
            with self.turn:
                self.kernel(*arguments)

        if "shared" in self.kernel.__code__.co_names:
            with ThreadPoolExecutor(len(self.places)) as pool:
                list(pool.map(one, self.places))
        else:
            list(map(one, self.places))

    def syncthreads(self):
        self.turn.release()
        try:
            self.barrier.wait()
        finally:
            self.turn.acquire()


if __name__ == "__main__":
    simulator.BlockManager = InTurn
    for name in ("line_sums", "_dot", "soft_double_phase", "stepped"):  # typing their tuples costs more than the work
        setattr(pixels, name, getattr(pixels, name).py_func)
    for check in CHECKS:
        check(cuda_kernels(CPU), SHAPES.get(check, (21, 17)))
