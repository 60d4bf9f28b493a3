"""Spread compiles over a Ray cluster's cores, and measurements over its GPUs.

Source, machine code and data travel by value, so the nodes need no shared file system. Each
needs this package, and the same ptxas build.
"""

import os
import platform
import queue
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from catalog.base.errors import CatalogError, TuningError, missing_extra, warn
from catalog.compilers import discovery, ptxas
from catalog.compilers.compiler import Compiler
from catalog.compilers.discovery import identify
from catalog.compilers.output import Output
from catalog.tuner.meters.meter import Meter
from catalog.tuner.tunables.tunable import Prepared, Runnable

_DESCRIPTION = ("objectives", "check", "compares_output", "gpu", "architecture", "effort")


class Cluster:
    """A connection to a Ray cluster, on whose cores ptxas can run."""

    def __init__(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise missing_extra("ray", "A Ray cluster") from None
        self.ray, self._ours = ray, not ray.is_initialized()
        if self._ours:
            try:
                ray.init(address=address, log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise TuningError(
                    f"Cannot reach Ray at {address}: {error}\nStart it with `ray start --head`."
                ) from None
        self.cores = max(1, int(ray.cluster_resources().get("CPU", 1)))
        # Ray runs a task again elsewhere if its node is lost.
        self._remote = ray.remote(num_cpus=1, max_retries=5)(_guarded)

    def require(self, compilers: Sequence[Compiler]) -> None:
        """Refuse a cluster on which some node would compile with another build."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        for node in self.ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                task = self._remote.options(scheduling_strategy=OnNode(node["NodeID"], soft=False))
                for compiler in compilers:
                    _unwrap(self.ray.get(task.remote(_same_compiler, compiler)))

    def assemble(self, compiler: Compiler, *job: Any) -> Output:
        output: Output = _unwrap(self.ray.get(self._remote.remote(_assemble, compiler, *job)))
        return output

    def close(self) -> None:
        if self._ours:
            self.ray.shutdown()


class ClusterMeter(Meter[Runnable]):
    """One meter on each GPU. Each compares with its own baseline, and all report on one scale."""

    def __init__(self, cluster: Cluster, factory: Callable[[], Meter[Runnable]]) -> None:
        self._ray = ray = cluster.ray
        self.slots = int(ray.cluster_resources().get("GPU", 0))
        if not self.slots:
            raise TuningError("The Ray cluster has no GPU. Start its nodes with --num-gpus.")
        remote, shared = ray.remote(num_gpus=1, num_cpus=0)(_Host), ray.put(factory)
        self._hosts = [remote.remote(shared) for _ in range(self.slots)]
        self._idle: queue.SimpleQueue[tuple[Any, dict[str, float]] | None] = queue.SimpleQueue()
        try:
            found = self._on_all("describe")
            if len(kinds := {str(each["gpu"]) for each in found}) > 1:
                raise TuningError(
                    f"The cluster has unlike GPUs ({', '.join(sorted(kinds))}). "
                    "Use nodes of one kind."
                )
        except BaseException:
            self.close()
            raise
        vars(self).update(found[0])

    def start(self, baseline: Prepared[Runnable]) -> dict[str, float]:
        own: list[dict[str, float]] = self._on_all("start", baseline)
        for host, values in zip(self._hosts, own, strict=True):
            self._idle.put((host, {name: own[0][name] / value for name, value in values.items()}))
        return own[0]

    def measure(self, prepared: Prepared[Runnable]) -> dict[str, float]:
        values, scale = self._on_one("measure", prepared)
        return {name: value * scale[name] for name, value in values.items()}

    def compare(
        self, contenders: Sequence[Prepared[Runnable]], objective: str, rounds: int
    ) -> list[list[float]]:
        samples: list[list[float]] = self._on_one("compare", contenders, objective, rounds)[0]
        return samples

    def close(self) -> None:
        for host in self._hosts:
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(host.call.remote("close"), timeout=10)
            self._ray.kill(host)
        self._hosts = []

    def _on_all(self, method: str, *arguments: object) -> list[Any]:
        try:
            return list(
                map(
                    _unwrap, self._ray.get([h.call.remote(method, *arguments) for h in self._hosts])
                )
            )
        except self._ray.exceptions.RayError as error:
            raise TuningError(
                f"A GPU's worker could not start: {error}\nInstall this package on every node."
            ) from None

    def _on_one(self, method: str, *arguments: object) -> tuple[Any, dict[str, float]]:
        while slot := self._idle.get():
            try:
                reply = self._ray.get(slot[0].call.remote(method, *arguments))
            except self._ray.exceptions.RayActorError:
                warn("A GPU's worker was lost. Its candidate goes to another.")
                self._hosts.remove(slot[0])
                if not self._hosts:
                    break
            else:
                self._idle.put(slot)
                return _unwrap(reply), slot[1]
        self._idle.put(None)  # wakes the next thread that waits for a GPU
        raise TuningError(
            "Every GPU's worker was lost. Restart the nodes, and run this again to resume."
        )


class _Host:
    """A Ray actor that holds the meter of one GPU."""

    def __init__(self, factory: Callable[[], Meter[Any]]) -> None:
        self._made = _guarded(factory)

    def call(self, method: str, *arguments: object) -> tuple[Any, CatalogError | None]:
        meter, error = self._made
        if error:
            return None, error
        if method == "describe":
            return {name: getattr(meter, name) for name in _DESCRIPTION}, None
        return _guarded(getattr(meter, method), *arguments)


def _guarded(function: Callable[..., Any], *arguments: object) -> tuple[Any, CatalogError | None]:
    """Call a function, and return its result or its error: Ray would bury ours in a traceback."""
    try:
        return function(*arguments), None
    except CatalogError as error:
        return None, error


def _unwrap(reply: tuple[Any, CatalogError | None]) -> Any:
    if reply[1]:
        raise reply[1]
    return reply[0]


def _assemble(compiler: Compiler, *job: Any) -> Output:
    return ptxas.assemble(_same_compiler(compiler), *job)


@cache
def _same_compiler(wanted: Compiler) -> Compiler:
    with suppress(CatalogError):
        if identify(wanted.path).tool == wanted.tool:
            return wanted
    for _, compiler in discovery.installed(wanted.name, wanted.build):
        return compiler
    raise TuningError(
        f"The node {platform.node()} has no {wanted}, and unlike compilers are refused. Run "
        f"`ciq-catalog toolchain install {wanted}` there."
    )
