import pytest

from pregel.planning import profile


@pytest.fixture(autouse=True)
def profile_directory(tmp_path, monkeypatch):
    """Start each test without a saved profile, and discard any that it saves."""
    monkeypatch.setattr(profile, "get_cache_directory", lambda name: tmp_path / name)
    return tmp_path / "profiles"
