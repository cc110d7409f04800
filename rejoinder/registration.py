"""Registers the Auto classes and pipelines as soon as transformers is imported, before or after rejoinder.

Registration imports torch, which takes seconds. Deferring it keeps `import rejoinder`, and so `rejoinder --help`, fast.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# For each module of transformers, the module of ours whose import registers classes with it.
_REGISTERING_MODULES = {"transformers": "rejoinder.modeling", "transformers.pipelines": "rejoinder.inference.pipelines"}


class _RegistrationFinder:
    """A `sys.meta_path` finder that registers after each outermost import of a transformers or rejoinder module.

    Registering after a nested import would import modules that are only partially initialised.
    """

    def __init__(self) -> None:
        self.is_importing = False
        self._pending_modules = dict(_REGISTERING_MODULES)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_watched = name.partition(".")[0] in ("transformers", "rejoinder")
        if self.is_importing or not self._pending_modules or not is_watched or name in sys.modules:
            return None
        self.is_importing = True  # Makes the nested search skip this finder.
        try:
            spec = find_spec(name)
        finally:
            self.is_importing = False
        if spec is not None and spec.loader is not None:
            spec.loader = _RegistrationLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def register_pending_modules(self) -> None:
        for trigger_name in _REGISTERING_MODULES:
            if trigger_name in sys.modules and trigger_name in self._pending_modules:
                import_module(self._pending_modules.pop(trigger_name))


class _RegistrationLoader:
    """Delegates to a module's real loader, and notifies the finder once the module has been executed."""

    def __init__(self, loader: Any, finder: _RegistrationFinder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        self._finder.is_importing = True
        try:
            self._loader.exec_module(module)
            self._finder.register_pending_modules()
        finally:
            self._finder.is_importing = False


_FINDER = _RegistrationFinder()


def install_registration_hook() -> None:
    """Register with the parts of transformers that are already imported, and with the others when they are."""
    _FINDER.register_pending_modules()
    sys.meta_path.insert(0, _FINDER)


@contextmanager
def suspend_registration() -> Iterator[None]:
    """Import transformers without importing the models. The next import of either package then registers them."""
    was_importing = _FINDER.is_importing
    _FINDER.is_importing = True
    try:
        yield
    finally:
        _FINDER.is_importing = was_importing
