"""The planner's choices, for made-up machines and samples. Nothing here searches."""

import dataclasses
import math
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from halftile._core import SegmentLayout, Survey
from halftile.search import costs, plans


class Kernel(NamedTuple):
    rate: float
    b: str = "int8"
    b_bits: int = 8
    b_levels: int = 127
    k_step: int = 4


VECTORS, TILES, FLOATS = Kernel(160e9), Kernel(2200e9, k_step=64), Kernel(50e9, "float32", 32, 0)
SENTENCES = Survey(directions=120, close_share=0)
NOISE = Survey(directions=384, close_share=0)
CLUSTERS = Survey(directions=9, close_share=0.1)
THIN = Survey(directions=12, close_share=0)


def shape(queries, k=10, rows=80_000):
    return plans.Shape(rows=rows, columns=384, queries=queries, k=k, threads=2)


@pytest.mark.parametrize(
    ("survey", "kernel", "asked", "layout"),
    [
        (NOISE, VECTORS, shape(math.inf), "flat"),
        (SENTENCES, VECTORS, shape(1000), "flat"),
        (SENTENCES, VECTORS, shape(20_000), "tree"),  # for a screen
        (SENTENCES, VECTORS, shape(20_000, k=100), "flat"),
        (SENTENCES, VECTORS, shape(80_000)._replace(is_own=True), "flat"),  # for a self-join
        (SENTENCES, TILES, shape(20_000), "flat"),
        (CLUSTERS, TILES, shape(100), "tree"),
        (CLUSTERS, VECTORS, shape(10), "flat"),
        (THIN, VECTORS, shape(1000), "tree"),
        (THIN, TILES, shape(1000), "flat"),
    ],
)
def test_a_tree_is_built_where_it_can_repay_itself(survey, kernel, asked, layout):
    sample = SimpleNamespace(survey=lambda: survey)
    assert plans.layout(asked, sample, costs.DEFAULT, kernel, 50e9) == SegmentLayout[layout]


def test_another_table_gives_another_plan():
    sample = SimpleNamespace(survey=lambda: THIN)
    slow_trees = dataclasses.replace(costs.DEFAULT, tree_row=1e-5)
    assert plans.layout(shape(1000), sample, slow_trees, VECTORS, 50e9) == SegmentLayout.flat


def test_a_plan_takes_no_sample_that_the_shape_makes_needless():
    assert plans.layout(shape(1000, rows=100), None, costs.DEFAULT, VECTORS, 50e9).name == "tree"
    assert plans.next_filter(shape(10), None, costs.DEFAULT, [VECTORS, FLOATS], {}) is None


@pytest.mark.parametrize(("survivors", "refines"), [(30, False), (8000, True)])
def test_a_finer_filter_must_spare_more_than_it_costs(survivors, refines):
    trial = plans.Trial(pairs=80_000, hits=survivors + 100, survivors=survivors)
    sample = SimpleNamespace(survey=lambda: CLUSTERS, trial=lambda: trial)
    plan = plans.next_filter(shape(5000), sample, costs.DEFAULT, [VECTORS, FLOATS], {})
    assert (plan.kernels if plan else None) == ((FLOATS,) if refines else None)
