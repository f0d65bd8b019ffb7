"""Which copy of a block the memory manager's policy keeps."""

from unittest.mock import Mock

import pytest
from distributed import Status

from halftile._integrations.dask.replicas import DropIdleCopies


@pytest.mark.parametrize("status", [Status.running, Status.paused, Status.closing_gracefully])
def test_the_copy_stays_on_the_emptiest_worker_that_is_running(status):
    emptiest = Mock(nbytes=1, status=status)
    middling, fullest = (Mock(nbytes=nbytes, status=Status.running) for nbytes in (2, 3))
    waiter, policy = Mock(), DropIdleCopies()
    waiter.prefix.name = "halftile-search"
    task = Mock(waiters={waiter}, who_has={emptiest, middling, fullest})
    policy.manager = Mock(scheduler=Mock(replicated_tasks=[task]))
    kept = task.who_has.difference(*(suggestion.candidates for suggestion in policy.run()))
    assert kept == {emptiest if status is Status.running else middling}
