"""Savings in libraries that karmadad calls at every step. None changes what karmadad decides or sends."""

import asyncio
import gc
from asyncio import base_tasks
from functools import lru_cache

import anyio
from anyio._backends import _asyncio as backend
from prometheus_client import Histogram, metrics, values

from tests.memory import shortcuts


class _UnreadValue:
    """The number behind a metric. Nothing scrapes a simulation, so it needs no lock and no sum."""

    def __init__(self, *_, **__):
        pass

    def inc(self, _):
        pass

    set = inc


def take_shortcuts():
    """For the rest of this process."""
    shortcuts.take_shortcuts(setattr)
    gc.collect = int  # a daemon calls it at the end of each term; here it runs after each seed

    # anyio would look up its backend for each of these, and initialize each scope and event twice.
    anyio.sleep = asyncio.sleep
    anyio.CancelScope.__new__ = lambda *_, **__: object.__new__(backend.CancelScope)
    anyio.Event.__new__ = lambda _: object.__new__(backend.Event)
    base_tasks._task_repr_info = lambda task: [task.get_name()]  # anyio describes the task behind each cancellation

    values.ValueClass = _UnreadValue
    Histogram.observe = lambda histogram, _: histogram._raise_if_not_observable()
    metrics.MetricWrapperBase.labels = lru_cache(4096)(metrics.MetricWrapperBase.labels)
