"""Tuning glibc's allocator for a process that allocates and frees the same large arrays again and again."""

import ctypes
import platform

# The parameters of `mallopt`, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# The largest threshold that `mallopt` documents. Larger arrays still go back to the kernel when they are freed.
_MAX_HEAP_ALLOCATION_BYTES = 32 * 2**20
_MAX_RETAINED_BYTES = 512 * 2**20


def retain_freed_memory() -> None:
    """Make glibc reuse freed arrays instead of unmapping them, which saves a page fault for every 4 KiB of each."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ALLOCATION_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
