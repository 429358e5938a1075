"""A Pregel graph engine on Ray that knows what a job will cost.

The public names are listed in __init__.pyi. Each loads on first use, so that importing this
package, and `pregel --help`, stay quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
