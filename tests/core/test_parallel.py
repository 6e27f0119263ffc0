import functools
import multiprocessing
import os
import pickle
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from intone import IntoneError
from intone.core import parallel
from intone.core.parallel import in_order


class Forgetful(Executor):
    """Works at once on a pickled copy, and loses what it kept after every `life` calls."""

    def __init__(self, life):
        self.life, self.sizes = life, []

    def submit(self, call):
        if len(self.sizes) % self.life == 0:
            parallel._kept.clear()
        sent, future = pickle.dumps(call), Future()
        self.sizes.append(len(sent))
        try:
            future.set_result(pickle.loads(sent)())
        except Exception as error:
            future.set_exception(error)
        return future


LARGE = functools.partial(bytes.count, bytes(range(256)) * 1000 + b"\7")


def test_results_come_in_order_and_few_items_are_read_ahead():
    read = []

    def slow_when_even(n):
        time.sleep(0.002 * (n % 2 == 0))
        return n * n

    with ThreadPoolExecutor(4) as pool:
        items = (read.append(n) or n for n in range(60))
        for n, square in enumerate(in_order(slow_when_even, items, pool, in_flight=5)):
            assert square == n * n
            assert len(read) <= n + 5
    assert n == 59


def test_a_large_task_travels_only_to_workers_that_lack_it():
    steady, dying = Forgetful(10**6), Forgetful(7)
    for executor in (steady, dying):
        assert list(in_order(LARGE, range(100), executor)) == [1000 + (n == 7) for n in range(100)]
    assert 1 <= sum(size > 256_000 for size in steady.sizes) <= 2
    assert sum(size > 256_000 for size in dying.sizes) > 10


def test_failures_are_explained():
    with pytest.raises(IntoneError, match="top of a module"):
        list(in_order(lambda n: n, [1], Forgetful(1)))
    with pytest.raises(IntoneError, match=r"must be a concurrent\.futures\.Executor"):
        list(in_order(abs, [1], "tcp://127.0.0.1:8786"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(in_order(LARGE, range(9), pool))[6:] == [1000, 1001, 1000]
        with pytest.raises(IntoneError, match="the workers failed"):
            list(in_order(os._exit, [1], pool))
