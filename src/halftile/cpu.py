"""The kernels that this CPU can run, and how fast it runs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from halftile import _core, config, system

AnyKernel: TypeAlias = _core.MatmulKernel | _core.FilterKernel
Kernel = TypeVar("Kernel", bound=AnyKernel)

MATMUL_KERNELS = _core.matmul_kernels()
FILTER_KERNELS = _core.filter_kernels()
ALL_KERNELS: Sequence[AnyKernel] = [*MATMUL_KERNELS, *FILTER_KERNELS]


def fallback_reason(kernel: AnyKernel, max_isa: str | None) -> str | None:
    """Why a kernel may not run, if there is a reason."""
    too_new = config.LEVELS.index(kernel.isa) > config.level_of(max_isa)
    return kernel.fallback_reason or (f"max_isa is {max_isa}" if too_new else None)


def usable(kernels: Sequence[Kernel], max_isa: str | None) -> list[Kernel]:
    """The kernels that may run, the newest instruction set first."""
    return [kernel for kernel in reversed(kernels) if fallback_reason(kernel, max_isa) is None]


@dataclass(frozen=True)
class Machine:
    """What halftile can use here, under the current settings.

    Attributes
    ----------
    isa : str
        The newest instruction set with a usable kernel, named as `max_isa` names it.
    has_amx_bf16, has_bf16 : bool
        Whether a usable kernel multiplies BF16 with AMX, and with BF16 instructions of any kind.
    threads : int
        Those of products and models.
    backends : tuple of str
        The back ends in this build.
    """

    isa: str
    has_amx_bf16: bool
    has_bf16: bool
    threads: int
    backends: tuple[str, ...]


BACKENDS = ("native", *_core.BACKENDS)


def machine() -> Machine:
    """Describe what halftile can use on this machine, under the current settings.

    Examples
    --------
    >>> import halftile as ht
    >>> with ht.config_context(max_isa="portable"):
    ...     ht.machine().isa
    'portable'
    """
    settings = config.get_config()
    kernels = usable(ALL_KERNELS, settings["max_isa"])
    bf16 = [kernel.isa for kernel in kernels if kernel.a == "bfloat16"]
    return Machine(
        isa=max((kernel.isa for kernel in kernels), key=config.LEVELS.index),
        has_amx_bf16="amx" in bf16,
        has_bf16=bool(bf16),
        threads=settings["threads"],
        backends=BACKENDS,
    )


@dataclass(frozen=True)
class KernelStatus:
    name: str
    isa: str
    role: str
    fallback_reason: str | None


@dataclass(frozen=True)
class Report:
    model: str
    features: tuple[str, ...]
    kernels: tuple[KernelStatus, ...]
    threads: int
    threads_source: str
    huge_pages: str
    caches: system.Caches


def report() -> Report:
    """Everything that ``halftile info`` shows."""
    settings = config.current()
    allowance = system.limits.refresh()
    roles: dict[str, Sequence[AnyKernel]] = {"matmul": MATMUL_KERNELS, "filter": FILTER_KERNELS}
    return Report(
        model=system.cpu_model(),
        features=tuple(_core.cpu_features()),
        kernels=tuple(
            KernelStatus(kernel.name, kernel.isa, role, fallback_reason(kernel, settings.max_isa))
            for role, kernels in roles.items()
            for kernel in kernels
        ),
        threads=settings.thread_count(),
        threads_source="the threads setting" if settings.threads else allowance.source,
        huge_pages=system.huge_pages(),
        caches=system.caches(),
    )
