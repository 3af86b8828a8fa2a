"""What spares a short-lived command the interpreter's slowest work, at its start and at its end."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn


def _is_the_whole_program() -> bool:
    """Rather than a function that another program, such as a test, has called."""
    return os.path.basename(getattr(sys.modules["__main__"], "__file__", "")) == "pinfold"


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting during them, or over them later, is wasted."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def missing(module: str) -> Iterator[None]:
    """Have what is imported meanwhile do without an optional module. Later imports of it work as usual."""
    hidden = _is_the_whole_program() and module not in sys.modules
    if hidden:
        sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hidden:
            del sys.modules[module]


def leave(code: int) -> NoReturn:
    """Exit, with all closed that needs it. Taking the interpreter apart takes longer than starting a sandbox."""
    if _is_the_whole_program():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)
    sys.exit(code)
