"""Q-optimal experimental design: an accurate model from few measurements.

The public names are listed in `__init__.pyi`, and are imported on first use. So a worker process
or the command's help can import a module of this package without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
