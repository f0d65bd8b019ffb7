"""``halftile info``: what this CPU offers, and what halftile makes of it."""

import argparse
import textwrap

import halftile as ht
from halftile import _core, cpu
from halftile.io.tables import print_table


def run(args: argparse.Namespace) -> int:
    """Print the report."""
    report, machine = cpu.report(), ht.machine()
    caches = (f"L{level} {_size(size)}" for level, size in enumerate(report.caches, 1) if size)
    facts = {
        "halftile": ht.__version__,
        "CPU": report.model,
        "Features": " ".join(report.features) or "none that halftile uses",
        "Instruction set": machine.isa,
        "BF16 products": "in hardware" if machine.has_bf16 else "widened to float32 in registers",
        "Caches": ", ".join(caches) or "unknown",
        "Threads": f"{report.threads} ({report.threads_source})",
        "Huge pages": report.huge_pages,
        "Back ends": ", ".join(machine.backends),
        **{f"No {backend}": note for backend, note in _core.BACKEND_NOTES.items()},
        "Settings": " ".join(f"{name}={value}" for name, value in ht.get_config().items()),
    }
    for name, value in facts.items():
        print(textwrap.fill(value, 100, initial_indent=f"{name:17}", subsequent_indent=" " * 17))

    kernels = [
        (kernel.name, kernel.role, kernel.isa, kernel.fallback_reason or "usable")
        for kernel in report.kernels
    ]
    print_table(("Kernel", "Role", "Instruction set", "Status"), kernels, text=4)
    return 0


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:g} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:g} KiB"
