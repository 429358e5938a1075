"""The location of the project's caches."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of $PREGEL_CACHE_DIR, or of the user's cache directory."""
    return Path(
        os.environ.get("PREGEL_CACHE_DIR") or platformdirs.user_cache_dir("ray-pregel"), name
    )
