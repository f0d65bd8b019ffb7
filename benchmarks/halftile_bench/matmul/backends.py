"""The back ends side by side, with the time that generating code and reordering take apart."""

from collections.abc import Sequence

import halftile as ht
from halftile.io.tables import dimensions, print_heading, print_paragraph, print_table
from halftile_bench.matmul import speed
from halftile_bench.matmul.jobs import Linear, Weights
from halftile_bench.matmul.suites import Selection, Suite
from halftile_bench.run import Run

_FEWEST_ROWS = 128

# The back end that served a first call, and its seconds in the zones "jit" and "reorder".
_SetUp = tuple[str, float, float]


def run_suite(run: Run, selection: Selection, backends: Sequence[str]) -> None:
    """Print both tables, and sum up each back end's speed over that of its peer."""
    has_bf16 = ht.machine().has_bf16
    dtype = "bfloat16" if has_bf16 else "float32"
    cells = [
        (
            layer.name,
            Linear(m, Weights(layer.n, layer.k, selection.rotation, False, layer.stored, dtype)),
        )
        for layer in selection.layers
        for m in selection.rows_of(layer)
        if selection.rows or m >= _FEWEST_ROWS
    ]
    names = {backend: f"halftile-{backend}" for backend in backends}
    caption = f"`linear` on packed {dtype} weights. halftile is the native back end."
    suite = Suite("Back ends", caption, ("numpy", "onednn", *names.values()), cells)
    results = speed.race_cells(run, "backends", suite, selection.roofline)

    peer, label = ("onednn", "prepacked oneDNN") if has_bf16 else ("numpy", "NumPy")
    rows = []
    for backend, name in names.items():
        set_ups = run.alone(_set_ups, backend, [job for _, job in cells]) or []
        ratios = []
        for (work, job), result, (served, jit, reorder) in zip(
            cells, results, set_ups, strict=False
        ):
            outcomes, ratio = result.outcomes, None
            if served == backend and name in outcomes and peer in outcomes:
                ratio = outcomes[peer].seconds / outcomes[name].seconds
                ratios.append(ratio if job.m >= _FEWEST_ROWS else None)
            times = (f"{1e3 * seconds:.2f}" for seconds in (jit, reorder))
            rows.append(
                (
                    backend,
                    work,
                    served,
                    dimensions(*job.shape),
                    *times,
                    f"{ratio:.2f}×" if ratio else "",
                )
            )
            run.record(
                "set-up", backend=backend, shape=job.shape, served=served, jit=jit, reorder=reorder
            )
        run.summarise_ratios(f"{backend} vs {label}, M ≥ {_FEWEST_ROWS}", ratios)

    print_heading("Set-up of the back ends")
    print_paragraph("Milliseconds of a first call. The speeds above leave them out.")
    titles = ("Setting", "Work", "Served by", "M×N×K", "JIT", "Reorder", f"vs {label}")
    print_table(titles, rows, text=3)
    run.print_notes()


def _set_ups(backend: str, jobs: Sequence[Linear]) -> list[_SetUp]:
    ht.set_config(backend=backend)
    set_ups = []
    for job in jobs:
        x, w = job.x(), ht.pack(job.weights.matrix(0))
        with ht.profile() as profile:
            ht.linear(x, w)
        (call,) = profile.calls
        set_ups.append((call.backend, call.zones.get("jit", 0), call.zones.get("reorder", 0)))
    return set_ups
