"""Maximum likelihood estimation: the search, restarts, identifiability, covariance and parameter draws.

``__init__.pyi`` lists the interface. Each name is imported on first use,
so that a fit does not wait for the parts of SciPy that parameter draws need.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
