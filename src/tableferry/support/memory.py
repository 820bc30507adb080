"""Allocators keep freed memory for later, and one can make no use of what another keeps."""

import pyarrow as pa

from tableferry.support import container

_SMALL_CONTAINER_BYTES = 768 << 20


def release_freed() -> None:
    """Give back to the system what Arrow's allocator and the C library's are keeping."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def fit_allocator() -> None:
    """Arrow's own is a little quicker, but keeps up to 100 MB, which a small container cannot spare."""
    if container.usable_memory() < _SMALL_CONTAINER_BYTES:
        pa.set_memory_pool(pa.system_memory_pool())
