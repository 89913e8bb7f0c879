"""Threads that stand in for processes where a test would take too long to start them."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from torchlin.rows import Communicator


class Threads(Communicator):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self.slots, self.barrier = rank, len(slots), slots, barrier
        self.sent = []
        """The length of each sum."""

    def collect(self, value):
        self.slots[self.rank] = value
        self.barrier.wait()
        values = copy.deepcopy(self.slots)
        self.barrier.wait()
        return values

    def _add(self, values):
        self.sent.append(len(values))
        return np.stack(self.collect(values)).sum(axis=0)


def in_ranks(work, size):
    """The result of `work(comm)` on each rank. Ranks that fall out of step fail, and do not hang."""
    slots, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def run(rank):
        try:
            return work(Threads(rank, slots, barrier))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    for future in sorted(futures, key=lambda future: isinstance(future.exception(), threading.BrokenBarrierError)):
        future.result()
    return [future.result() for future in futures]


def uneven(comm, count):
    """Of three ranks, the first has a fifth of the rows, the second none and the third the rest."""
    return slice(*[0, count // 5, count // 5, count][comm.rank :][:2])
