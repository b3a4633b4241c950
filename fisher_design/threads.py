"""Small fits run on one thread.

Their operations take microseconds, so extra threads add only synchronisation overhead, which is
large if a simulator occupies the other cores.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

MAX_SINGLE_THREAD_POINTS = 1500
"""With more measured points than this, torch's thread count applies."""


def limit_threads(point_count: int) -> AbstractContextManager[object]:
    """Return a context that limits OpenMP to one thread if `point_count` is small.

    Unlike `torch.set_num_threads`, the limit applies only to the calling thread.
    """
    if point_count > MAX_SINGLE_THREAD_POINTS or torch.get_num_threads() == 1:
        return nullcontext()
    return _get_openmp_controller().limit(limits=1)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
