"""A process that runs one library, and runs only while it is asked to.

Libraries that share a process disturb each other through their thread pools and OpenMP runtimes.
Separate processes are not enough, as idle OpenMP and BLAS threads spin for up to 200 ms after a
call. So a worker is suspended between requests, which frees the cores at once and lets turns be
short enough to follow a machine whose speed drifts.
"""

import gc
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import halftile as ht
from halftile.io.errors import first_line

T = TypeVar("T")

_PAUSE = 0.002  # Time for the threads of one process to leave the cores to those of the next.
_HARMFUL_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_BOOTSTRAP = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
)


class WorkerError(Exception):
    """A request failed. `kind` is ``"refuses"``, ``"crashes"`` or ``"stopped"``."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class Worker:
    """A child process with halftile's present settings and as many threads for every library.

    Parameters
    ----------
    module : str
        A library to import at once, so that several workers can start at the same time.
    variables : mapping, optional
        Environment variables to set as well.
    """

    def __init__(
        self, module: str = "halftile", variables: Mapping[str, str] | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the worker)
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), *sys.path],
                env={**_environment(), **(variables or {})},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                # In a group of its own the child does not see Ctrl-C. And if this process is killed
                # while the child is suspended, the system hangs up on the orphaned group.
                process_group=0,
            )
        self._connection.send((module, {**ht.get_config(), "progress": False}))

    @property
    def is_alive(self) -> bool:
        """False once the worker has crashed, been stopped or been closed."""
        return not self._connection.closed

    def call(self, function: Callable[..., T], *args: Any, limit: float | None = None) -> T:
        """Return ``function(*args)``, computed in the worker.

        Raises
        ------
        WorkerError
            If the function raises, the process dies, or `limit` seconds pass. The last two close
            the worker.
        """
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send((function, args))
            if not self._connection.poll(limit):
                self.close()
                raise WorkerError("stopped", f"no answer after {limit:.3g} s")
            reply: tuple[T, str | None] = self._connection.recv()
        except (EOFError, ConnectionError):
            reason = self._cause_of_death()
            self.close()
            raise WorkerError("crashes", reason) from None
        self._process.send_signal(signal.SIGSTOP)
        time.sleep(_PAUSE)
        result, refusal = reply
        if refusal is not None:
            raise WorkerError("refuses", refusal)
        return result

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([str(cause), *last_words])


def serve(descriptor: int) -> None:
    """Answer a `Worker`'s requests until it hangs up. This runs in the child."""
    connection = Connection(descriptor)
    module, settings = connection.recv()
    ht.set_config(**settings)
    with suppress(Exception):  # The first request that needs the library reports its error.
        import_module(module)
    gc.freeze()  # Keeps a large library's objects out of the collections that happen in a turn.
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        # The parent held a core while it woke this process, so two threads may now share another.
        # After a sleep this thread wakes on a free one.
        time.sleep(_PAUSE)
        reply: tuple[Any, str | None]
        try:
            reply = function(*args), None
        except Exception as error:
            reply = None, f"{type(error).__name__}: {first_line(error)}"
        connection.send(reply)


def _environment() -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if name not in _HARMFUL_VARIABLES}
    variables.update(dict.fromkeys(_THREAD_VARIABLES, str(ht.machine().threads)))
    # NumPy and halftile ask for huge pages by themselves, and PyTorch only when told to.
    variables.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    return variables
