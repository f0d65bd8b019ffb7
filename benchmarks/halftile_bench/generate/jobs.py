"""The work that the engines contend for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from halftile_bench.contender import Call

# Six common kinds of request. Two of them give the answer something to copy.
CHATS = (
    "Explain why the sky is blue, for a ten-year-old.",
    "Write a Python function that merges two sorted lists, and explain how it works.",
    "Write a short story about a lighthouse keeper who finds a message in a bottle.",
    "What should I keep in mind when I adopt a rescue dog?",
    "Rewrite this email so that it is more polite: Send me the sales figures for March by Friday. "
    "The last report was late and had the wrong totals for the northern region, so check them "
    "twice this time. I also need the list of new customers before the board meets on Monday.",
    "Summarise this and list its causes: The town's old stone bridge was closed on Tuesday after "
    "engineers found cracks in two of its five arches. Heavy lorries, a winter of floods and "
    "decades of postponed repairs are all thought to have played a part. Buses now take a "
    "nine-mile detour, and shopkeepers on the east bank say that trade has fallen by half. The "
    "council hopes to open a temporary footbridge in June.",
)


_serials = itertools.count()


def unseen(prompt: Sequence[int]) -> list[int]:
    """The prompt with a start that this process has not used yet, so that no cache has it."""
    high, low = divmod(next(_serials), 250)
    return [3 + low, 3 + high, *prompt[2:]]


@dataclass(frozen=True)
class Source:
    """A checkpoint, the folder that holds it in the peers' formats, and OpenVINO's exporter."""

    checkpoint: str
    converted: str
    exporter: str
    end_tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class Continuation:
    """Continue each prompt greedily, until an end token if `may_end`.

    An engine may keep what it has read of a prompt from call to call, unless the prompt is `fresh`.
    """

    source: Source
    prompts: tuple[tuple[int, ...], ...]
    new: int
    may_end: bool = False
    fresh: bool = False
    precision: str = "strict"

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the tokens, and make sure that none was skipped."""
        count = sum(map(len, answer))
        if not self.may_end and count != self.new * len(self.prompts):
            raise ValueError(f"generated {count} tokens, not {self.new * len(self.prompts)}")
        return {"tokens": count}
