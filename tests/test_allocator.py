import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
from crfi_monai.allocator import retain_freed_memory

if sys.argv[1] == "retain":
    retain_freed_memory()
for _ in range(3):
    start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    buffers = [bytearray(b"x") * 2**22 for _ in range(20)]
    del buffers
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_arrays_that_are_allocated_again_cause_no_page_faults(monkeypatch):
    for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    retained, default = (
        int(subprocess.check_output([sys.executable, "-c", PROGRAM, mode])) for mode in ("retain", "default")
    )
    assert retained < default / 10
