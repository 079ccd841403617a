"""Find the best knowledge-tracing model for a log of student answers."""

import lazy_loader

from raykt.system.resources import pause_garbage_collection as _pause_garbage_collection

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each is imported on first use, so a function loads only the libraries it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name != "models"]  # `import *` would shadow a common variable name
__getattr__ = _pause_garbage_collection()(__getattr__)  # collection would take a tenth of the import time
