"""Putting off the slow imports, so that Ctrl-C is quiet from a program's first moment."""

import gc
import os
import signal
from collections.abc import Callable, Mapping
from importlib import import_module

INTERRUPTED = 130


def importing_on_use(package: str, module_of: Mapping[str, str]) -> Callable[[str], object]:
    """A package's `__getattr__`, which imports each name's module when the name is first used."""

    def find(name: str) -> object:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(module_of[name], package)
        return module if module_of[name] == f".{name}" else getattr(module, name)

    return find


def launch(module: str) -> int:
    """Import a program and run its `main`."""
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:
        # No exception: compiled modules turn one into an ImportError. There is nothing to save yet.
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    gc.disable()  # what imports make lives to the end, so searching it for garbage is time lost
    main: Callable[[], int] = import_module(module).main
    gc.freeze()
    gc.enable()
    try:
        signal.signal(signal.SIGINT, usual)
        return main()
    except KeyboardInterrupt:
        return INTERRUPTED
