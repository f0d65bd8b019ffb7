"""The table of a model's run, and its summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import halftile as ht
from halftile.io.tables import figure, print_table
from halftile_bench.contender import Contender
from halftile_bench.footprint import megabytes
from halftile_bench.model.contenders import FORMS
from halftile_bench.outcome import Outcome, Outcomes, speedup
from halftile_bench.run import Run


@dataclass
class Results:
    """Each suite's tokens in a call and its outcomes, and each contender's two errors."""

    tokens: Mapping[str, int]
    outcomes: dict[str, Outcomes] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    centred: dict[str, float] = field(default_factory=dict)

    def print(self, contenders: Sequence[Contender]) -> None:
        """Print a row for each contender."""
        speeds = [f"{suite.capitalize()} tokens/s" for suite in self.outcomes]
        print_table(
            ["Contender", *speeds, "Peak MB", "Private MB", "Logits' error", "Centred"],
            [[contender.label, *self._cells(contender.name)] for contender in contenders],
        )

    def summarise(self, run: Run) -> None:
        """Compare halftile with the faster of PyTorch's two types."""
        # Without BF16 instructions PyTorch's attention is slow in BF16, and no user would keep it.
        ours = ["halftile"] if ht.machine().has_bf16 else ["halftile", "halftile-float32"]
        for suite, outcomes in self.outcomes.items():
            peers = {peer: o for peer, o in outcomes.items() if not FORMS[peer].accelerated}
            gains = [speedup({**peers, "halftile": outcomes[n]}) for n in ours if n in outcomes]
            best = max(filter(None, gains), default=None)
            work = f"{suite.capitalize()} vs the faster PyTorch"
            run.summarise(work, max, [best])
        if theirs := self.errors.get("torch-bfloat16"):
            ratios = [error / theirs for n, error in self.errors.items() if FORMS[n].accelerated]
            work = "Logits' error over PyTorch BF16's: largest"
            run.summarise(work, max, ratios)

    def _cells(self, name: str) -> list[str]:
        outcomes = {suite: each[name] for suite, each in self.outcomes.items()}
        checks = [outcome.checks for outcome in outcomes.values() if outcome.checks]
        return [
            *(_speed(self.tokens[suite], outcome) for suite, outcome in outcomes.items()),
            megabytes(max((each["peak"] for each in checks), default=None)),
            megabytes(max((each["private"] for each in checks), default=None)),
            *(f"{e[name]:.1e}" if name in e else "n/a" for e in (self.errors, self.centred)),
        ]


def _speed(tokens: int, outcome: Outcome) -> str:
    if outcome.failure == "stopped":
        return f"< {figure(tokens / outcome.seconds)}"
    return outcome.failure or figure(tokens / outcome.seconds)
