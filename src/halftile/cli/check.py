"""``halftile check``: every usable kernel against a float64 reference, on this CPU."""

import argparse
import itertools

import numpy as np

import halftile as ht
from halftile import _core, cpu
from halftile.arrays import Array
from halftile.cli.errors import CommandError, first_line
from halftile.cli.tables import print_paragraph
from halftile.search import filters, inputs
from halftile.search.results import Neighbors, empty_neighbors

# Around the 16 words that the widest instruction takes along K, and past a block of them.
_DEPTHS = (1, 31, 64, 100, 1101)
_ROWS, _NEIGHBOURS = 600, 5


class WrongResult(Exception):
    """A kernel disagrees with the reference."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``check`` command."""
    parser.description = "Run every usable kernel against a float64 reference."
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    """Print a line for each kernel."""
    report = cpu.report()
    print(f"halftile {ht.__version__} on {report.model}, with {report.threads} threads")
    print(f"Features: {' '.join(report.features) or 'none that halftile uses'}\n")
    failed, passed = [], 0
    for kernel, status in zip(cpu.ALL_KERNELS, report.kernels, strict=True):
        # The name goes out first, so that a crash leaves its cause on the screen.
        print(f"{status.name:24}{status.role:8}", end="", flush=True)
        if status.obstacle:
            print(f"skipped: {status.obstacle}")
            continue
        try:
            print(f"ok: {_check(kernel)}")
            passed += 1
        except WrongResult as error:
            print(f"FAILED: {first_line(error)}")
            failed.append(status)

    if failed:
        names = ", ".join(f"{status.name} ({status.role})" for status in failed)
        raise CommandError(f"wrong results from {names}; please report this output")
    print_paragraph(
        f"All {passed} usable kernels are right. To report on this CPU, send this output with the "
        "files from `halftile bench matmul --json FILE` and `halftile bench knn --json FILE`."
    )
    return 0


def _check(kernel: "_core._Kernel") -> str:
    if isinstance(kernel, _core.FilterKernel):
        return _check_searches(kernel)
    # These settings leave one kernel for float32 rows and weights of its own type.
    precision = "strict" if kernel.a == "float32" else "require_bf16"
    with ht.config_context(max_isa=kernel.isa, precision=precision, backend="native"):
        return _check_products(kernel)


def _heights(kernel: "_core._Kernel") -> list[int]:
    half = kernel.mr // 2
    return sorted({1, half, half + 1, kernel.mr, 4 * kernel.mr + 3})


def _check_products(kernel: "_core._Kernel") -> str:
    random, worst, count = np.random.default_rng(0), 0.0, 0
    heights = _heights(kernel)
    for n, k in itertools.product((kernel.nr - 1, 9 * kernel.nr + 5), _DEPTHS):
        x = random.standard_normal((heights[-1], k)).astype(kernel.a).astype(np.float32)
        w = random.standard_normal((n, k)).astype(kernel.b)
        exact = x.astype(float) @ w.astype(float).T
        # A whole ulp for each term, since some BF16 instructions round to odd.
        bound = (k + 1) * 2.0**-23 * (np.abs(x.astype(float)) @ np.abs(w.astype(float)).T)

        packed = ht.pack(w)
        whole = _product(kernel, x, packed)
        for result in (whole, _product(kernel, x, w)):
            share = float(np.max(np.abs(result - exact) / bound))
            if not share <= 1:
                raise WrongResult(f"{share:.3g} times the error bound at N = {n}, K = {k}")
            worst = max(worst, share)

        x[-1, 0] = np.nan
        for m in heights:
            part = _product(kernel, x[-m:], packed)
            if not np.isnan(part[-1]).all() or not np.array_equal(part[:-1], whole[-m:-1]):
                raise WrongResult(f"a row depends on its batch at M = {m}, N = {n}, K = {k}")
        if not np.array_equal(_product(kernel, x[:1], packed), whole[:1]):
            raise WrongResult(f"a row depends on its batch at M = 1, N = {n}, K = {k}")
        count += len(heights) + 3
    return f"{count} products, within {worst:.0%} of the error bound"


def _product(kernel: "_core._Kernel", x: Array, w: Array | ht.PackedWeight) -> Array:
    with ht.profile() as profile:
        result: Array = ht.linear(x, w)
    if (used := profile.calls[-1].kernel) != kernel.name:
        raise WrongResult(f"{used} ran in its place")
    return result


def _check_searches(kernel: _core.FilterKernel) -> str:
    random, threads = np.random.default_rng(0), ht.machine().threads
    heights, count = _heights(kernel), 0
    for columns, metric in itertools.product((3, *_DEPTHS[1:]), ("sqeuclidean", "dot")):
        # Small integers make every order of summation exact, and give ties as well.
        data, queries = (random.integers(-99, 100, (n, columns)) for n in (_ROWS, heights[-1]))
        data, queries = data.astype(float), queries.astype(float)
        expected = _nearest(data, queries, metric)
        segment = _core.Segment(
            kernel, inputs.METRICS.index(metric), data, 0, filters.MARGIN_WIDTH, threads
        )
        for m in heights:
            where = f"{m} queries of {columns} columns under {metric}"
            found = empty_neighbors(m, _NEIGHBOURS)
            counts = _core.nearest([segment], queries[:m], *found, False, -1, None, threads, None)
            if not all(np.array_equal(a, b[:m]) for a, b in zip(found, expected, strict=True)):
                raise WrongResult(f"other neighbours for {where}")
            if counts[2] > m * _ROWS // 2:
                raise WrongResult(f"it rules too few rows out for {where}")
            count += 1
    return f"{count} searches, exact"


def _nearest(data: Array, queries: Array, metric: str) -> Neighbors:
    values = queries @ data.T
    if metric != "dot":
        values = np.square(queries).sum(axis=1)[:, None] + np.square(data).sum(axis=1) - 2 * values
    order = np.argsort(-values if metric == "dot" else values, axis=1, kind="stable")
    best = order[:, :_NEIGHBOURS]
    return Neighbors(np.take_along_axis(values, best, axis=1), best)
