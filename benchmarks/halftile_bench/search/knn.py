"""``halftile bench knn``: its workloads."""

import argparse
from functools import partial

from halftile_bench.search import hnsw, machine, memory, shortcuts
from halftile_bench.search.command import Benchmark
from halftile_bench.search.contenders import CONTENDERS
from halftile_bench.search.datasets import Source
from halftile_bench.search.jobs import Neighbours, OneQuery, Pairwise, Prediction
from halftile_bench.search.speed import Case, Suite

_ALL_PEERS = ("intelex", "aocl", "faiss", "sklearn")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench knn`` command."""
    parser.description = "Time exact neighbour search beside the peers, and check every answer."
    solo_suites = {
        "screen": shortcuts.screen_in_search,
        "once": shortcuts.self_join,
        "shortcuts": shortcuts.the_rest,
        "machine": machine.print_costs,
        "hnsw": hnsw.crossover,
        "memory": memory.search_memory,
        "scale": memory.search_scale,
    }
    Benchmark("knn", CONTENDERS, _suites, solo_suites, has_ceiling=True).configure(parser)


def _suites(quick: bool) -> dict[str, Suite]:
    return {
        "k10": _wide(10, quick),
        "k100": _wide(100, quick),
        "inexact": _inexact(quick),
        "estimators": _estimators(quick),
        "pairwise": _pairwise(quick),
        "one-query": _one_query(quick),
        "few-columns": _few_columns(quick),
        "hard": _hard(quick),
    }


def _wide(k: int, quick: bool) -> Suite:
    rows, queries = (20_000, 2000) if quick else (100_000, 5000)
    real = [
        Source("fashion", 60_000, 784, queries),
        Source("gpt2", 50_257, 768, queries),
        Source("wordnet", 77_115, 384, queries),
    ]
    gaussian = [Source("gaussian", rows, columns, queries) for columns in (128, 384)]
    sources = gaussian[:1] if quick else real + gaussian
    cases = [Case(source, partial(Neighbours, k=k)) for source in sources]
    return Suite(
        f"Nearest neighbours, k = {k}", f"{queries:,} queries.", Neighbours, _ALL_PEERS, cases
    )


def _inexact(quick: bool) -> Suite:
    # Few queries, since this path is several times slower than oneDAL's float32.
    rows, queries = (5000, 200) if quick else (100_000, 1000)
    sources = [Source("gaussian", rows, 128, queries)]
    sources += [] if quick else [Source("wordnet", 77_115, 384, queries)]
    cases = [Case(source, partial(Neighbours, k=10)) for source in sources]
    caption = f"{queries:,} queries, k = 10. oneDAL rounds to BF16 only on a CPU with AMX."
    return Suite("oneDAL's inexact path", caption, Neighbours, ("intelex", "intelex-bf16"), cases)


def _estimators(quick: bool) -> Suite:
    source = Source("gaussian", 5000, 128, 200) if quick else Source("fashion", 60_000, 784, 5000)
    cases = [
        Case(source, partial(Prediction, k=10, regression=False), "classify"),
        Case(source, partial(Prediction, k=10, regression=True), "regress"),
    ]
    caption = f"`fit`, and `predict` of {source.queries:,} queries, k = 10."
    return Suite("Classifier and regressor", caption, Prediction, _ALL_PEERS, cases)


def _pairwise(quick: bool) -> Suite:
    rows = 500 if quick else 10_000
    source = Source("gaussian", rows, 784, rows)
    cases = [Case(source, partial(Pairwise, precision=p), p) for p in ("strict", "allow_bf16")]
    caption = f"To {rows:,} other rows. In brackets here: the largest relative error."
    return Suite("Pairwise distances", caption, Pairwise, ("sklearn",), cases)


def _one_query(quick: bool) -> Suite:
    sources = [Source("gaussian", 5000 if quick else 200_000, 384, 50)]
    sources += [] if quick else [Source("wordnet", 82_065, 384, 50)]
    caption = "One query at a time, k = 10. Building the index is not timed here."
    cases = [Case(source, partial(OneQuery, k=10)) for source in sources]
    return Suite("One query on a built index", caption, OneQuery, ("numpy", "faiss"), cases)


def _few_columns(quick: bool) -> Suite:
    rows, queries = (5000, 200) if quick else (500_000, 5000)
    make_job = partial(Neighbours, k=10, algorithms=("kd_tree",))
    cases = [
        Case(Source("uniform", rows, columns, count), make_job, "" if count else "all")
        for columns in (2, 3, 8)
        for count in (queries, 0)
    ]
    caption = f"Against k-d trees, k = 10. {queries:,} queries, or all the rows as queries."
    return Suite("Few columns", caption, Neighbours, ("scipy", "sklearn"), cases)


def _hard(quick: bool) -> Suite:
    rows, queries = (2000, 100) if quick else (50_000, 5000)
    make_job = partial(Neighbours, k=10, algorithms=("brute", "kd_tree"))
    cases = [
        Case(Source(name, rows, columns, queries), make_job)
        for name, columns in (("tight-blobs", 512), ("duplicates", 128), ("scales", 128))
    ]
    caption = (
        f"{queries:,} queries, k = 10. Ten blobs of spread 0.02; copies of 100 distinct rows; "
        "columns whose scales run from 0.001 to 1,000."
    )
    return Suite("Data that is hard to filter", caption, Neighbours, ("sklearn",), cases)
