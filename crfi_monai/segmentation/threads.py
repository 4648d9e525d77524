"""The number of CPU threads that the current thread may use for one scan."""

import os
from contextvars import ContextVar

_THREAD_LIMIT: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def get_thread_count() -> int:
    """Return this thread's limit, or else `OMP_NUM_THREADS`, or else the number of CPUs that the process may use."""
    if limit := _THREAD_LIMIT.get():
        return limit
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    # `os.process_cpu_count` needs Python 3.13.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_thread_count(thread_count: int) -> None:
    """Set the limit of the calling thread."""
    _THREAD_LIMIT.set(thread_count)
