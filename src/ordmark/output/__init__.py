"""What all results share: text, JSON, files, HTML pages and the plot style.

``__init__.pyi`` lists the interface. Each name is imported on first use,
so that Matplotlib and Jinja load only when they are needed.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
