"""Pickles the user's own modules by value, since other nodes may not have them installed."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_OWN_PACKAGES = {"pregel", "pregel_jit", "partitioners", "costmodel"}
_DEPENDENCIES = ("numba", "numpy", "pyarrow", "ray")  # packages beside these count as installed

_registry_lock = threading.RLock()  # cloudpickle has one registry for all threads


@contextlib.contextmanager
def pickle_user_modules_by_value(pickler: ModuleType) -> Iterator[None]:
    """During the block, make the cloudpickle module `pickler` embed code that is not installed."""
    with _registry_lock, contextlib.ExitStack() as cleanup:
        registered_names = pickler.list_registry_pickle_by_value()
        for module in _find_user_modules(len(sys.modules)):
            if module.__name__ not in registered_names and module.__name__ in sys.modules:
                pickler.register_pickle_by_value(module)
                cleanup.callback(pickler.unregister_pickle_by_value, module)
        yield


@functools.lru_cache(maxsize=1)
def _find_user_modules(module_count: int) -> list[ModuleType]:
    """Return the imported modules that are not installed. `module_count` is the cache key."""
    dependency_files = (getattr(sys.modules.get(name), "__file__", None) for name in _DEPENDENCIES)
    library_directories = (
        f"{Path(contextlib.__file__).parent}/",
        *(f"{Path(file).parents[1]}/" for file in dependency_files if file),
    )
    user_modules = []
    for name, module in list(sys.modules.items()):
        # Reading an attribute of a lazy module could trigger an import.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if (
            isinstance(file, str)
            and file.endswith(".py")
            and not file.startswith(library_directories)
            and "-packages/" not in file
            and name.partition(".")[0] not in _OWN_PACKAGES
            and name == module.__name__
        ):
            user_modules.append(module)
    return user_modules
