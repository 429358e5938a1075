"""The driver's side of a pool whose workers are Ray actors."""

import contextlib
import math
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray import cloudpickle

from pregel.errors import ProgramError, WorkerLostError
from pregel.runtime.interrupts import defer_interrupts
from pregel.runtime.ray import state
from pregel.runtime.ray.actor import RemoteWorkerActor
from pregel.runtime.ray.errors import RemoteFailure, translate_ray_errors
from pregel.runtime.ray.nodes import select_node
from pregel.runtime.ray.objects import ObjectHandle
from pregel.runtime.ray.placement import Placement
from pregel.runtime.ray.serialization import pickle_user_modules_by_value
from pregel.runtime.ray.watchdog import Watchdog
from pregel.runtime.thread_pool import CancelledError
from pregel.runtime.transport import POLL_SECONDS
from pregel.runtime.worker_pool import ClusterConfig, WorkerFactory, WorkerPool
from pregel.runtime.zeromq import Credentials

_START_TIMEOUT_SECONDS = 120
_STOP_TIMEOUT_SECONDS = 2  # for cancelled workers, so that none writes while the driver cleans up


class ActorPool(WorkerPool):
    """One actor for each worker of a `Placement`."""

    def __init__(self, factory: WorkerFactory, placement: Placement) -> None:
        nodes = placement.nodes
        self.config = ClusterConfig(
            len(nodes), placement.thread_count, len(set(nodes)), on_ray=True
        )
        self.local_rank = 0 if nodes[0] == ray.get_runtime_context().get_node_id() else None
        self._reservation = placement.reservation
        self._session_id = state.get_session_id()
        self._actors: list[Any] = []
        self._call_id = 0
        self._is_call_unfinished = False
        try:
            with self._reservation.hold(), translate_ray_errors():
                self._start_actors(factory, nodes)
        except BaseException:
            self.close()
            raise

    def call(
        self, function: Callable[..., Any], *args: Any, each: Sequence[Any] | None = None
    ) -> list[Any]:
        return self._run_calls(lambda: self._submit_call(function, args, each))

    def store_results(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        # The driver owns the return value of a call, so these objects outlive the actors.
        references: list[Any] = []

        def submit_calls() -> list[Any]:
            references.extend(self._submit_call(function, args, None))
            return self._submit_call(_do_nothing, (), None)  # an actor runs its calls in order

        self._run_calls(submit_calls)
        return [ObjectHandle(reference, self._session_id) for reference in references]

    def release_cpus(self) -> None:
        self._reservation.release()

    def lend_cpus(self) -> contextlib.AbstractContextManager[None]:
        return self._reservation.lend()

    def close(self) -> None:
        actors, self._actors = self._actors, []
        if state.get_session_id() == self._session_id:
            for actor in actors:
                ray.kill(actor)
        self._reservation.release()

    def _start_actors(self, factory: WorkerFactory, nodes: tuple[str, ...]) -> None:
        """Create the actors, and connect them by ZeroMQ or, if any two cannot, by Ray calls."""
        actors = self._actors
        for rank, node in enumerate(nodes):
            actor_class = RemoteWorkerActor.options(**select_node(node))
            actors.append(actor_class.remote(rank, nodes, self.config.threads))
        self._watchdog = Watchdog(actors, nodes)

        def call_actors(get_method: Callable[[Any], Any], *args: Any) -> list[Any]:
            futures = [get_method(actor).remote(*args).future() for actor in actors]
            return self._collect_results(futures, _START_TIMEOUT_SECONDS)

        uses_tls = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
        credentials = Credentials.generate(is_encrypted=uses_tls)
        endpoints = call_actors(lambda actor: actor.start_worker, factory, credentials)
        if all(endpoints) and all(call_actors(lambda actor: actor.connect_peers, endpoints)):
            self.transport = "zeromq" if len(actors) > 1 else "none"
        else:
            call_actors(lambda actor: actor.use_ray_transport, actors)
            self.transport = "ray"

    def _run_calls(self, submit: Callable[[], list[Any]]) -> list[Any]:
        """Return the values of the references that `submit` returns. On any error, cancel them."""
        state.check_session(self._session_id, "graph")
        if not self._actors:
            raise WorkerLostError("the workers were lost in an earlier call")
        if self._is_call_unfinished:  # its own cancellation may have been interrupted too
            self._cancel_call()
        self._is_call_unfinished = True
        futures: list[Future[Any]] = []
        try:
            with (
                defer_interrupts() as deliver_interrupt,
                self._reservation.hold(),
                translate_ray_errors(),
            ):
                futures = [reference.future() for reference in submit()]
                results = self._collect_results(futures, on_poll=deliver_interrupt)
        except BaseException as error:
            if isinstance(error, WorkerLostError):
                self.close()
            else:
                self._cancel_call()
            wait(futures, _STOP_TIMEOUT_SECONDS)
            raise
        self._is_call_unfinished = False
        return results

    def _submit_call(
        self, function: Callable[..., Any], args: tuple[Any, ...], each: Sequence[Any] | None
    ) -> list[Any]:
        """Submit `function` to every actor under a new call id, and return the references."""
        self._call_id += 1
        try:
            with pickle_user_modules_by_value(cloudpickle):
                return [
                    actor.run_call.remote(
                        self._call_id, (function, *args, each[rank]) if each else (function, *args)
                    )
                    for rank, actor in enumerate(self._actors)
                ]
        except (TypeError, pickle.PicklingError) as error:
            raise ProgramError(
                f"a program or partitioner cannot be sent to workers: {error.__cause__ or error}"
            ) from None

    def _collect_results(
        self,
        futures: list[Future[Any]],
        timeout: float = math.inf,
        on_poll: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """Return each worker's result, or raise the error of the lowest rank that failed.

        After one worker fails, the others are cancelled, since they may be waiting for it. This
        waits on futures because `ray.wait` replaces the exceptions of signal handlers.
        """
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, POLL_SECONDS)
            for result in map(Future.result, finished):
                if isinstance(result, RemoteFailure):
                    if isinstance(result.error, WorkerLostError):
                        raise result.error
                    self._cancel_call()
            if pending:
                on_poll()
                self._watchdog.poll()
                timeout -= POLL_SECONDS  # not the clock, which runs while the driver is suspended
                if timeout < 0:
                    raise WorkerLostError(f"a worker did not start in {_START_TIMEOUT_SECONDS} s")
        results = [future.result() for future in futures]
        if errors := [result.error for result in results if isinstance(result, RemoteFailure)]:
            raise min(errors, key=lambda error: isinstance(error, CancelledError))
        return results

    def _cancel_call(self) -> None:
        for actor in self._actors:
            actor.cancel_call.remote(self._call_id)


def _do_nothing(_: Any) -> None:
    """Return at once, which shows that the worker is alive."""
