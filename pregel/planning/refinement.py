"""Corrects a profile from what a run measured."""

from dataclasses import asdict, replace

from costmodel.constants import ProgramCosts
from costmodel.fitting import TimedRun, measure_exchange_factors
from pregel.layout.statistics import LayoutStats
from pregel.planning.estimator import Estimator
from pregel.planning.profile import Profile, ProfiledProgram
from pregel.worker.job import Job

_STEP = 0.3  # the weight of one run in a saved constant's logarithm
_MAX_RATIO = 4.0  # of one measurement to the constant, so that a stalled run does little harm
_MAX_PROGRAM_COUNT = 64


def refine_with_run(profile: Profile, job: Job, run: TimedRun, costs: ProgramCosts) -> Profile:
    """Return `profile`, moved toward a finished `run` and its measured `costs`."""
    factors = measure_exchange_factors(run, profile.system)
    profile = profile.scale_system(**{group: _damp(ratio) for group, ratio in factors.items()})
    programs = dict(profile.programs)
    if known := programs.pop(job.profile_key, None):
        pairs = zip(asdict(known.costs).items(), asdict(costs).values(), strict=True)
        costs = ProgramCosts(
            **{n: old * _damp(new / old) if old else new for (n, old), new in pairs}
        )
    programs[job.profile_key] = ProfiledProgram.build(job.program.name, job.bound.traits, costs)
    return replace(profile, programs=dict(list(programs.items())[-_MAX_PROGRAM_COUNT:]))


def refine_with_layout(estimator: Estimator, layout: LayoutStats) -> Profile:
    """Return the estimator's profile, moved toward the time that building `layout` took."""
    profile, job = estimator.profile, estimator.job_size
    estimate = estimator.describe_layout(layout)._replace(assignment_cost=0.0)
    if job.node_count == 1:  # between nodes, the time depends on where the edges were before
        seconds = layout.seconds - layout.assignment_seconds
        ratio = seconds / max(estimator.estimate_partition_seconds(estimate), 1e-9)
        profile = profile.scale_system(layout=_damp(ratio))
    if layout.partition_count > 1 and (old := profile.placing.get(layout.partitioner)):
        cost = layout.assignment_seconds * job.parallelism / max(1, job.edge_count)
        placing = profile.placing | {layout.partitioner: old * _damp(cost / old)}
        profile = replace(profile, placing=placing)
    return profile


def _damp(ratio: float) -> float:
    return min(max(ratio, 1 / _MAX_RATIO), _MAX_RATIO) ** _STEP
