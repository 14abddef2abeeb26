"""Population Markov models for ordinal scores over time.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so the command line starts quickly.
"""

from importlib import import_module

import lazy_loader

_get_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("ordmark")
    return _get_public_name(name)
