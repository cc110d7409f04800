"""A fast start for the commands that only run a ranker, which need little of transformers."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..registration import suspend_registration

# Their top-level imports include model code, image and audio libraries and HTTP clients, which few calls need.
_LAZY_IMPORTERS = frozenset({"rejoinder", "transformers", "huggingface_hub"})


@contextmanager
def defer_imports() -> Iterator[None]:
    """Make all imports of `_LAZY_IMPORTERS` lazy. This affects the whole process, so only the command line does it."""
    mode = sys.get_lazy_imports()
    import_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_is_lazy_import)
    sys.set_lazy_imports("all")
    try:
        with suspend_registration():  # Loading through `rejoinder.models` registers the classes that it needs.
            yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Exclude the objects that are created meanwhile from all collections, including the one at exit.

    Importing torch creates so many that a full collection takes half a second, and would block a server's requests.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_lazy_import(importer: str | None, name: str, fromlist: Sequence[str] | None) -> bool:
    return (importer or "").partition(".")[0] in _LAZY_IMPORTERS
