"""``halftile check``: every usable kernel and back end against a reference, on this CPU."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import halftile as ht
from halftile import cpu
from halftile.arrays import BF16, F32
from halftile.cli.check import products, searches
from halftile.cli.check.common import CannotRun, WrongResult
from halftile.io.errors import CommandError, first_line
from halftile.io.tables import print_paragraph


class _Check(NamedTuple):
    name: str
    role: str
    fallback_reason: str | None
    run: Callable[[], str]  # says what it found to be right


def run(args: argparse.Namespace) -> int:
    """Print a line for each check."""
    report = cpu.report()
    print(f"halftile {ht.__version__} on {report.model}, with {report.threads} threads")
    print(f"Features: {' '.join(report.features) or 'none that halftile uses'}\n")
    failed, passed = [], 0
    for check in _checks():
        # The name goes out first, so that a crash leaves its cause on the screen.
        print(f"{check.name:24}{check.role:12}", end="", flush=True)
        try:
            if check.fallback_reason:
                raise CannotRun(check.fallback_reason)
            print(f"ok: {check.run()}")
            passed += 1
        except CannotRun as why:
            print(f"skipped: {why}")
        except WrongResult as error:
            print(f"FAILED: {first_line(error)}")
            failed.append(f"{check.name} ({check.role})")

    if failed:
        raise CommandError(f"wrong results from {', '.join(failed)}; please report this output")
    print_paragraph(
        f"All {passed} checks that can run here pass. To report on this CPU, send this output with "
        "the files from `halftile bench matmul --json FILE` and `halftile bench knn --json FILE`."
    )
    return 0


def _checks() -> Iterator[_Check]:
    max_isa = ht.get_config()["max_isa"]
    for kernel in cpu.MATMUL_KERNELS:
        why = cpu.fallback_reason(kernel, max_isa)
        multiply = products.check_integer_kernel if kernel.b == "int8" else products.check_kernel
        yield _Check(kernel.name, "matmul", why, partial(multiply, kernel))
        if kernel.b == "bfloat16" and not why:
            yield _Check(
                kernel.name, "compressed", why, partial(products.check_compression, kernel)
            )
        if (kernel.isa, kernel.b) == ("amx", "bfloat16") and not why:
            yield _Check(kernel.name, "split", why, partial(products.check_split, kernel))
    for each in cpu.FILTER_KERNELS:
        why = cpu.fallback_reason(each, max_isa)
        yield _Check(each.name, "filter", why, partial(searches.check_filter, each))
    for backend, dtype in itertools.product(cpu.BACKENDS[1:], (F32, BF16)):
        check = partial(products.check_backend, backend, dtype)
        yield _Check(f"{dtype}_{backend}", "back end", None, check)
