"""A cost profile: the model's constants for one machine and one cluster configuration."""

import contextlib
import functools
import logging
import math
import os
import platform
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from costmodel.constants import (
    DEFAULT_ASSIGNMENT_COSTS,
    DEFAULT_PROGRAM_COSTS,
    ProgramCosts,
    SystemCosts,
)
from costmodel.traits import ProgramKind, ProgramTraits
from pregel.driver.identity import migrate_program_key
from pregel.driver.stored_json import convert_document, read_versioned_json, write_json
from pregel.errors import InputError, OutputError
from pregel.io.paths import AnyPath, get_display_path
from pregel.runtime.pool import ClusterConfig
from pregel_jit.digest import compute_digest
from pregel_jit.directories import get_cache_directory

FORMAT, VERSION = "ray-pregel profile", 2
COVERAGE = 0.8  # the intended probability that a forecast's interval contains the measured time
# The defaults that differ from those in process.
_RAY_DEFAULTS = {"call": 2.3e-3, "dispatch": 12e-6, "stage": 4e-3, "number_vertex": 27e-9}
_JOIN_SECONDS = 1.0  # to start workers on a running cluster
# Optional keys of version 2. A profile without the first two was fitted without their terms.
_ADDED_SYSTEM_COSTS = {"first_byte": 0.0, "link_burst": 0.0, "scan_miss": SystemCosts.scan_miss}

# The version 1 names of the constants whose meaning is unchanged.
_VERSION_1_SYSTEM_NAMES = {
    "alpha1": "alpha1", "alpha2": "alpha2", "alpha3": "alpha3", "beta_r": "beta_r",
    "beta_w": "beta_w", "gamma": "gamma", "indexed_item": "addressing", "batch": "parcel_read",
    "dispatch": "bookkeeping", "thread_wakeup": "waking", "link_byte": "link_byte",
}  # fmt: skip
_VERSION_1_PROGRAM_NAMES = {
    "start": "start", "apply": "apply", "dense_send": "send", "sparse_send": "sparse_send",
    "pull_send": "pull", "contract": "connect", "merge": "merge", "receive": "receiver",
    "direct": "tell", "reduce": "reduce",
}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class ProfiledProgram:
    name: str
    kind: ProgramKind
    costs: ProgramCosts
    has_wide_message: bool = False  # if so, its costs are no prior for other programs

    @classmethod
    def build(cls, name: str, traits: ProgramTraits, costs: ProgramCosts) -> Self:
        """Return the entry for a program with these `traits`."""
        is_wide = traits.has_wide_message
        return cls(name=name, kind=traits.kind, costs=costs, has_wide_message=is_wide)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Constants in seconds. `pregel.fit` returns one, and `pregel.load(profile=)` takes one.

    The fields are the keys of the stored file, which docs/cost-model.md describes.
    """

    shape: ClusterConfig | None = None
    calibration: Literal["none", "short", "full"] = "none"
    system: SystemCosts = field(default_factory=SystemCosts)
    programs: dict[str, ProfiledProgram] = field(default_factory=dict)  # by `Job.profile_key`
    placing: dict[str, float] = field(default_factory=DEFAULT_ASSIGNMENT_COSTS.copy)
    error: float = 0.15  # the COVERAGE quantile of the relative error on held-out runs
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    accuracy: dict[str, float] = field(default_factory=dict)
    held_out: list[dict[str, tuple[float, float]]] = field(default_factory=list, repr=False)

    @property
    def is_rough(self) -> bool:
        """Whether the constants are not the result of `pregel.fit`."""
        return self.calibration != "full"

    def get_program_costs(self, key: str, traits: ProgramTraits) -> ProgramCosts:
        """Return the costs of the program `key`, or else those of a program of the same kind.

        The latter grow with a message or a state that is too wide for a few registers.
        """
        if key in self.programs:
            return self.programs[key].costs
        # A frontier's cost per message does not grow with `message_bytes`, unlike a dense scan's.
        kind = "dense" if traits.has_wide_message and traits.kind == "frontier" else traits.kind
        narrow = (item for item in self.programs.values() if not item.has_wide_message)
        prior = next((p.costs for p in narrow if p.kind == kind), DEFAULT_PROGRAM_COSTS[kind])
        costs = prior.scale(max(1, traits.message_bytes / 32), "gather", "reduce")
        costs = costs.scale(max(1, traits.master_bytes / 20), "apply")
        if not traits.has_wide_message:
            return costs
        # Routing reads only indices, and `beta_w` has the bytes.
        return replace(costs, route_update=prior.route_update, route_message=prior.route_message)

    def adapt_to(self, config: ClusterConfig) -> Self:
        """Return this profile for `config`, with defaults for what its own could not measure."""
        old, system = self.shape or ClusterConfig(1, 1, 1, on_ray=False), self.system
        if config.on_ray != old.on_ray:
            in_process = {name: getattr(SystemCosts, name) for name in _RAY_DEFAULTS}
            system = replace(system, **_RAY_DEFAULTS if config.on_ray else in_process)
        if (config.nodes > 1) != (old.nodes > 1):
            system = replace(system, start=_JOIN_SECONDS if config.nodes > 1 else SystemCosts.start)
        return replace(self, shape=config, system=system)

    def scale_system(self, **factors: float) -> Self:
        """Return a copy in which each named group of system constants is scaled."""
        system = self.system
        for group, factor in factors.items():
            system = system.scale(factor, group)
        return replace(self, system=system)

    def write(self, path: AnyPath) -> None:
        """Save the profile as a .json file."""
        write_json(path, {"format": FORMAT, "version": VERSION} | asdict(self))

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        """Open a profile that `write` saved. Raises InputError if it is corrupt or too new."""
        document = read_versioned_json(path, FORMAT, VERSION)
        try:
            if document["version"] == 1:
                document = _migrate_version_1(document)
            document["system"] = _ADDED_SYSTEM_COSTS | document["system"]
            profile = convert_document(document, cls, path)
            _check_constants(profile, document)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"the {FORMAT} {get_display_path(path)} is corrupt: {problem}; run pregel fit again"
            ) from None
        return profile


def get_profile_path(config: ClusterConfig) -> Path:
    """Return the file in which jobs of this configuration on this machine find their profile."""
    mode = f"ray-{config.nodes}x{config.workers}" if config.on_ray else "in-process"
    return get_cache_directory("profiles") / f"{_get_machine_key()}-{mode}x{config.threads}.json"


def list_saved_profiles() -> list[Path]:
    """Return the files of this machine's profiles."""
    return sorted(get_cache_directory("profiles").glob(f"{_get_machine_key()}-*.json"))


def read_saved_profile(config: ClusterConfig) -> Profile:
    """Return the saved profile for `config`, or else the most similar one, or else the defaults."""
    if exact := _read_saved(get_profile_path(config)):
        return exact
    profiles = [*filter(None, map(_read_saved, list_saved_profiles())), Profile()]

    def get_distance(profile: Profile) -> float:
        if profile.shape is None:
            return math.inf
        distance = abs(math.log2(profile.shape.workers / config.workers))
        return distance + 100 * ((profile.shape.nodes > 1) != (config.nodes > 1))

    return replace(min(profiles, key=get_distance).adapt_to(config), calibration="none")


def save_profile(profile: Profile) -> None:
    """Save `profile` where jobs of its configuration find it. May raise OutputError."""
    assert profile.shape is not None
    path = get_profile_path(profile.shape)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}; set output (-o)") from None
    profile.write(path)


def update_saved_profile(profile: Profile) -> None:
    """Like `save_profile`, but do nothing if the cache is read-only or has an unreadable file."""
    assert profile.shape is not None
    if _read_saved(path := get_profile_path(profile.shape)) or not os.path.lexists(path):
        with contextlib.suppress(OutputError):
            save_profile(profile)


@functools.cache
def _get_machine_key() -> str:
    return compute_digest(platform.node(), platform.machine())[:8]


def _read_saved(path: Path) -> Profile | None:
    try:
        return _read_version(path, path.stat().st_mtime_ns)
    except OSError:
        return None


@functools.lru_cache(maxsize=16)
def _read_version(path: Path, modification_time: int) -> Profile | None:
    try:
        return Profile.read(path)
    except InputError as error:  # the job did not ask for this file, and can do without it
        logging.getLogger("pregel").warning("ignoring a saved profile: %s", error)
        return None


def _migrate_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Keep what still describes the engine. The other constants, such as Ray's, get defaults."""

    def migrate_program(program: dict[str, Any]) -> dict[str, Any]:
        old = program["costs"]
        costs = {new: old[name] for new, name in _VERSION_1_PROGRAM_NAMES.items()}
        costs["dense_send"] += old["miss"] / 2  # about half of all edges missed the L1 cache
        return program | {"costs": costs}

    renamed, intervals = _VERSION_1_SYSTEM_NAMES.items(), document["intervals"]
    return document | {
        "calibration": "full" if document["shape"] else "none",
        "system": asdict(SystemCosts()) | {new: document["system"][old] for new, old in renamed},
        "intervals": {new: intervals[old] for new, old in renamed if old in intervals},
        "programs": {
            migrate_program_key(key): migrate_program(program)
            for key, program in document["programs"].items()
        },
    }


def _check_constants(profile: Profile, document: dict[str, Any]) -> None:
    """Raise KeyError for a missing constant, and ValueError for one that is out of range."""
    values = {name: document["system"][name] for name in SystemCosts.get_names()}
    for name in (*DEFAULT_ASSIGNMENT_COSTS, *profile.placing):
        values[f"placing.{name}"] = document["placing"][name]
    for program in profile.programs.values():
        values |= {f"{program.name}.{name}": cost for name, cost in asdict(program.costs).items()}
    for name, value in (values | {"error": profile.error}).items():
        if not 0 <= value < 1e6:
            raise ValueError(f"{name} is {value}")
