"""One BLAS thread while evoens works: its products are small, and results then do not depend on
the number of cores."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The limit belongs to the process: the first fit to start sets it, the last to end restores it.
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Safe to nest, and to enter from several threads."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # SciPy has its own BLAS; only a loaded one is found.
    return ThreadpoolController()
