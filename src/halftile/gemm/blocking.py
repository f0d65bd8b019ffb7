"""Cache blockings worth trying for a product, the most likely first."""

from halftile import _core, system

Blocking = tuple[int, int, int]  # the most rows, columns and depth in a task's slice

_ITEM_SIZE = {"float32": 4, "bfloat16": 2}


def candidates(kernel: _core.MatmulKernel, m: int, packed: bool, along_k: bool) -> list[Blocking]:
    """`along_k` says that an unpacked right operand is dense along K, as (N, K) weights are."""
    l1, l2, _ = system.caches()
    a_size, b_size = _ITEM_SIZE[kernel.a], _ITEM_SIZE[kernel.b]
    if packed and m <= kernel.mr:
        # One pass over the weights: nothing to block for, except that AMX may go over a panel's
        # slice twice, and must then find it in L2.
        return [(kernel.mr, 1024, 4096 if kernel.isa == "amx" else 16384)]
    if not packed and m <= 4 * kernel.mr:
        # Packing sets the pace, so read the source in long runs and keep its panels in L2.
        run, across = 4096 // b_size, max(64, l2 // 2 // 4096)
        return [(m, 64, run) if along_k else (m, run, across)]
    if kernel.isa == "amx":
        shapes = ((256, 512), (256, 1024), (512, 512), (128, 2048))
        return [_filling(l2 * 3 // 4, kernel, nc, kc, packed) for nc, kc in shapes]

    # A panel's slice about fills L1, unless that makes the tile's loop too short to pay for loading
    # and storing its sums. The rows' slice takes a third of L2.
    kc = min(max(l1 // (kernel.nr * b_size), 256), 1024)
    mc = min(max(l2 // 3 // (kc * a_size), kernel.mr), 512)
    nc = 256 if packed else 1024
    return [(mc, nc, kc), (mc, nc, 2 * kc), (2 * mc, nc, kc), (3 * mc, 2 * nc, kc // 2)]


def _filling(budget: int, kernel: _core.MatmulKernel, nc: int, kc: int, packed: bool) -> Blocking:
    """As many rows as fit in `budget` bytes, with their sums and the weights that are in use.

    csrc/kernels/amx.cpp says why AMX wants slices so deep and so tall.
    """
    weights = (2 * kernel.nr if packed else nc) * kc * _ITEM_SIZE[kernel.b]
    rows = (budget - weights) // (kc * _ITEM_SIZE[kernel.a] + 4 * nc)
    return max(rows // kernel.mr, 2) * kernel.mr, nc, kc
