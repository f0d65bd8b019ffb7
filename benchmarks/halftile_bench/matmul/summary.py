"""The matmul targets, for CPUs with and without BF16 instructions."""

from collections.abc import Sequence
from statistics import geometric_mean

from halftile_bench.matmul.speed import Result
from halftile_bench.outcome import speedup
from halftile_bench.targets import Target, target


def speed_targets(results: Sequence[Result], has_bf16: bool, bf16_is_faster: bool) -> list[Target]:
    """Return the figure of each speed target for which some cell ran."""

    def ratios(suite: str, *peers: str) -> list[float | None]:
        return [speedup(r.outcomes, peers or None) for r in results if r.suite == suite]

    def mean_and_worst(
        work: str,
        values: Sequence[float | None],
        goal: float,
        worst_goal: float | None = None,
        style: str = "{:.2f}×",
    ) -> list[Target]:
        mean = target(f"{work}: geometric mean", geometric_mean, values, goal, style)
        return mean + target(f"{work}: worst cell", min, values, worst_goal, style)

    packed = [result for result in results if result.suite == "packed"]
    one_row = [result.share() for result in packed if result.job.m == 1]
    many_rows = [result.share() for result in packed if result.job.m >= 128]
    over_torch = 1.25 if has_bf16 else 2.0

    targets = mean_and_worst(
        "Packed vs best peer", ratios("packed"), 1.0 if has_bf16 else 1.3, 0.95
    )
    targets += mean_and_worst("Packed vs PyTorch", ratios("packed", "torch"), over_torch)
    targets += mean_and_worst("Gated vs PyTorch", ratios("gated", "torch"), over_torch)
    targets += mean_and_worst("Share of ceiling, M = 1", one_row, 0.85, style="{:.0%}")
    targets += mean_and_worst("Share of ceiling, M ≥ 128", many_rows, 0.85, style="{:.0%}")
    if has_bf16:
        targets += mean_and_worst("BF16 squares vs PyTorch", ratios("squares", "torch"), 1.0)
        targets += mean_and_worst("Attention vs PyTorch", ratios("attention", "torch"), 1.0)
    else:
        attention = ratios("attention", "torch-f32", "numpy")
        targets += mean_and_worst("BF16 squares vs NumPy", ratios("squares", "numpy"), 0.9)
        targets += mean_and_worst("Attention vs best float32", attention, 0.9)
    targets += mean_and_worst("float32 strict vs NumPy", ratios("float32", "numpy"), 0.95)
    allowed, goal = ratios("allow_bf16", "numpy"), 1.7 if bf16_is_faster else 0.95
    targets += target("float32 allow_bf16 vs NumPy", geometric_mean, allowed, goal)
    targets += target("1×64×64 linear vs PyTorch", geometric_mean, ratios("call", "torch"), 1.0)
    return targets
