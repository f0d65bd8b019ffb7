"""The fastest that this machine could run a job, measured between the contenders' turns."""

from statistics import median

from halftile.io.errors import CommandError
from halftile_bench import ceilings
from halftile_bench.matmul.jobs import Linear, Product
from halftile_bench.worker import Worker, WorkerError

_LONGEST_TURN = 0.2


class Roofline:
    """The machine's arithmetic and memory rates.

    Attributes
    ----------
    rates : dict
        Operations a second for ``"float32"`` and ``"bfloat16"``, and bytes a second for
        ``"memory"``, at the start of the run.
    """

    def __init__(self, worker: Worker, rotation: int, seconds: float) -> None:
        self._worker = worker
        kinds = ("float32", "bfloat16", "memory")
        rounds = [[self._rate(kind, rotation, seconds) for kind in kinds] for _ in range(3)]
        self.rates = {kind: median(rates[i] for rates in rounds) for i, kind in enumerate(kinds)}

    def least_seconds(self, job: Linear | Product, turn: float) -> dict[str, float]:
        """Take one turn, and return the times that the job's arithmetic and its reading need.

        A limit that was far from binding at the start of the run is not measured again.
        """
        passes = job.passes if isinstance(job, Product) else 1
        work = {job.arithmetic: passes * job.operations, "memory": job.streamed_bytes}
        expected = {kind: amount / self.rates[kind] for kind, amount in work.items()}
        return {
            kind: amount / self._rate(kind, job.rotated_bytes, min(turn, _LONGEST_TURN))
            for kind, amount in work.items()
            if expected[kind] > 0.6 * max(expected.values())
        }

    def _rate(self, kind: str, nbytes: int, seconds: float) -> float:
        try:
            if kind == "memory":
                return self._worker.call(ceilings.memory, nbytes, seconds)
            return self._worker.call(ceilings.arithmetic, kind, seconds)
        except WorkerError as error:
            raise CommandError(f"cannot measure the {kind} ceiling: {error}") from error
