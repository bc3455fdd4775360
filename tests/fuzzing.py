"""The promise that every parser of ours makes to a fuzzer."""

import faulthandler
import sys
import tracemalloc
import warnings
from contextlib import contextmanager, suppress

from xlnet_ref.errors import XLNetError, XLNetWarning

MAX_BYTES, MAX_SECONDS = 64 << 20, 60


@contextmanager
def works_or_raises_our_error():
    """Within a cap on memory and time."""
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=sys.__stderr__)  # on a hang
    tracemalloc.start()
    try:
        with suppress(XLNetError), warnings.catch_warnings():
            warnings.simplefilter("ignore", XLNetWarning)
            yield
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
        faulthandler.cancel_dump_traceback_later()
