"""A policy for the memory manager of a distributed scheduler.

A worker keeps its copy of an input for as long as any task may need it. When every block meets
every other, that is nearly to the end, and each worker would gather all the data on its disk.
"""

from collections.abc import Iterator
from typing import Any

import distributed
from distributed.active_memory_manager import ActiveMemoryManagerPolicy, Suggestion


class DropIdleCopies(ActiveMemoryManagerPolicy):  # type: ignore[misc]
    """Leave each input of halftile's queued tasks with one holder.

    The manager never drops a copy that is in use, or the last one.
    """

    def run(self) -> Iterator[Suggestion]:
        for task in self.manager.scheduler.replicated_tasks:
            if any(map(_is_queued_by_halftile, task.waiters or ())):
                for holder in sorted(task.who_has, key=_unfitness)[1:]:
                    yield Suggestion("drop", task, {holder})


def _unfitness(holder: Any) -> tuple[bool, int]:
    """A worker that is retiring or paused is the last choice. Otherwise the emptiest is first."""
    return holder.status != distributed.Status.running, holder.nbytes


def _is_queued_by_halftile(task: Any) -> bool:
    return bool(task.prefix.name.startswith("halftile-") and task.run_spec.data_producer)


class _Installer(distributed.SchedulerPlugin):  # type: ignore[misc]
    name = "halftile-drop-idle-copies"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        if manager := scheduler.extensions.get("amm"):
            manager.add_policy(DropIdleCopies())


def install() -> None:
    """Give the policy to this task's scheduler, once, if the task is running on a cluster."""
    try:
        distributed.get_worker()
    except ValueError:
        return
    distributed.get_client().register_plugin(_Installer())
