"""How far each contender's logits are from those of PyTorch's float32."""

from collections.abc import Sequence

import numpy as np

from halftile.arrays import Array
from halftile_bench.model.contenders import FORMS, REFERENCE, Continuation
from halftile_bench.race import Lane
from halftile_bench.run import Run
from halftile_bench.worker import WorkerError

PIECE = 32  # The tokens of one prompt. More would make its logits count in the peak memory.

Errors = dict[str, float]


def measure(
    run: Run, lanes: Sequence[Lane], job: Continuation, tokens: int
) -> tuple[Errors, Errors]:
    """Return each contender's relative error, in the logits as they are and centred."""
    working = {lane.contender.name: lane for lane in lanes}
    if REFERENCE not in working:
        run.note(f"The logits' error needs {REFERENCE} among the contenders.")
        return {}, {}
    scale, sums = np.zeros(2), {name: np.zeros(2) for name in working}
    for start in range(0, tokens, PIECE):
        logits = {}
        for name, lane in list(working.items()):
            try:
                piece = job.source, min(PIECE, tokens - start), start
                logits[name] = lane.worker_for(job).call(FORMS[name].logits, *piece)
            except WorkerError as error:
                run.note(f"{lane.contender.label} {error.kind}: {error}")
                del working[name]
        if REFERENCE not in logits:
            return {}, {}
        reference = logits[REFERENCE].astype(np.float64)
        scale += _squares(reference)
        for name, values in logits.items():
            sums[name] += _squares(values - reference)
    raw, centred = (
        {name: float(np.sqrt(sums[name][kind] / scale[kind])) for name in working}
        for kind in (0, 1)
    )
    run.record("logits", tokens=tokens, errors=raw, centred_errors=centred)
    return raw, centred


def _squares(logits: Array) -> Array:
    """Sum over the positions each one's mean square, and its variance."""
    return np.array([np.square(logits).mean(axis=-1).sum(), logits.var(axis=-1).sum()])
