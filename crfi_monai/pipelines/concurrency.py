"""Processing a few cases concurrently, so that one's reading and writing overlap another's network."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from crfi_monai.segmentation.threads import get_thread_count, set_thread_count


@contextmanager
def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], max_workers: int
) -> Iterator[Iterator[Result]]:
    """Yield an iterator over the results, in the order of `items`.

    Args:
        function: is called with each item.
        items: the inputs.
        max_workers: the maximum number of concurrent calls. They divide the CPU threads between them.
    """
    # torch is only imported if a model runs on it.
    torch = sys.modules.get("torch")
    thread_count = torch.get_num_threads() if torch else get_thread_count()
    worker_count = min(max_workers, thread_count, len(items))
    if worker_count <= 1:
        yield map(function, items)
        return

    def limit_threads() -> None:
        set_thread_count(thread_count // worker_count)
        if torch:
            torch.set_num_threads(thread_count // worker_count)

    pool = ThreadPoolExecutor(worker_count, initializer=limit_threads)
    try:
        yield pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
        if torch:
            torch.set_num_threads(thread_count)
