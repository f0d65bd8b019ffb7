"""The course of a run of ``halftile bench scaling``."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import halftile as ht
from halftile.io.tables import Column
from halftile.models import Embedder, LanguageModel
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.scaling import checkpoints, shares
from halftile_bench.scaling.shares import Loop

_SCHEDULE = Schedule(rounds=3, turn=0, budget=0, behind=0, patience=0)
_THREADS = 8, 32, 64
_CONTEXT = 512
_CAPTION = (
    "Each loop is cut up as it would be for that many threads. One thread times its tasks, which "
    "are then dealt out. A cell has the longest thread's share of the work, the efficiency that "
    "this allows, and the barriers in the step. Memory's bandwidth and the barriers' own cost "
    "are not counted."
)

# A label, and a function that gives the step's loops under the present `threads` setting.
_Work = tuple[str, Callable[[], list[Loop]]]


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    columns = [
        Column("Work", 40, text=True),
        *(Column(f"{count} threads", 18) for count in _THREADS),
    ]
    with (
        Run("scaling", args, (), _SCHEDULE) as run,
        TemporaryDirectory(prefix="halftile-") as folder,
        ht.config_context(autotune=False),
        run.table("Scaling", _CAPTION, columns) as table,
    ):
        for suite in dict.fromkeys(args.suite or _SUITES):
            for label, loops_of in _SUITES[suite](Path(folder), args.quick, run.schedule.rounds):
                table.add([label, *(_cell(run, suite, label, loops_of, n) for n in _THREADS)])
    return run.status


def _cell(run: Run, suite: str, work: str, loops_of: Callable[[], list[Loop]], threads: int) -> str:
    with ht.config_context(threads=threads):
        loops = loops_of()
    share, barriers = shares.longest_share(loops), shares.barriers(loops)
    run.record(suite, work=work, threads=threads, longest_share=share, barriers=barriers)
    return f"{share:.2%}, {1 / (share * threads):.0%}, {barriers}"


def _gemma(folder: Path, quick: bool, rounds: int) -> Iterator[_Work]:
    """Models of one layer and of three tell which loops are the middle layer's, which are repeated.

    The first layer also pays for fresh memory, and the last computes only the rows that are wanted.
    """
    sizes = checkpoints.TINY if quick else checkpoints.GEMMA3_4B
    models = [
        LanguageModel.load(checkpoints.write_gemma(folder / f"gemma{layers}", sizes, layers))
        for layers in (1, 3)
    ]
    fresh = itertools.cycle(range(2, sizes.vocabulary))

    def step(model: LanguageModel, context: int, rows: int) -> None:
        model.generate([1] * context + [next(fresh)] * rows, max_new_tokens=1, temperature=0)

    def loops_of(context: int, rows: int) -> list[Loop]:
        one, three = (shares.rehearse(partial(step, m, context, rows), rounds) for m in models)
        count = (len(three) - len(one)) // 2
        return three + (sizes.layers - 3) * three[1 + count : 1 + 2 * count]

    for model in models:
        step(model, _CONTEXT, 1)  # which leaves the context in its cache
    for rows in 1, 16:
        yield f"Gemma 3 4B, M = {rows} after {_CONTEXT} tokens", partial(loops_of, _CONTEXT, rows)
    yield "Gemma 3 4B, M = 512", partial(loops_of, 0, 512)


def _minilm(folder: Path, quick: bool, rounds: int) -> Iterator[_Work]:
    sizes = checkpoints.TINY if quick else checkpoints.MINILM
    model = Embedder.load(checkpoints.write_bert(folder / "bert", sizes))
    for count, tokens in (1, 16), (1, 230), (32, 16), (32, 230), (1000, 16):
        texts = count * [(tokens - 2) * "word "]
        work = partial(model.encode, texts)
        yield f"MiniLM, {count:,} × {tokens} tokens", partial(shares.rehearse, work, rounds)


_SUITES = {"gemma": _gemma, "minilm": _minilm}
