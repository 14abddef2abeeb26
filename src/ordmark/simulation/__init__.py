"""Running a model forward: designs, dose policies, the forward filter, and sampling from it.

``__init__.pyi`` lists the interface. Each name is imported on first use,
so that a design is validated before JAX loads.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
