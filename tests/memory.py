"""The memory that Python allocates for a piece of work."""

import gc
import tracemalloc


def peak_memory(work):
    """With its garbage. When the collector would next run depends on earlier tests, so it is kept from running."""
    gc.disable()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
