import os
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from cli.toy_contenders import (
    Job,
    crashes_at_one_setting,
    fills_and_frees_128_mib,
    hangs,
    refuses,
    works,
)

from halftile_bench import footprint
from halftile_bench.contender import Contender
from halftile_bench.matmul.jobs import Product, Weights
from halftile_bench.matmul.speed import Result
from halftile_bench.outcome import Outcome, speedup
from halftile_bench.race import Lane, Schedule, race
from halftile_bench.worker import Worker

SCHEDULE = Schedule(rounds=3, turn=0.001, budget=float("inf"), behind=float("inf"), patience=60)


def run_race(schedule, **ways):
    with ExitStack() as stack:
        lanes = [
            stack.enter_context(closing(Lane(Contender(name, name, "os", name, {Job: way}))))
            for name, way in ways.items()
        ]
        return race(Job(), lanes, schedule)


def test_each_contender_has_its_own_process_and_failures_do_not_spread():
    outcomes = run_race(SCHEDULE, halftile=works, old=refuses, fragile=crashes_at_one_setting)
    ours, old, fragile = outcomes.values()
    assert len({os.getpid(), ours.checks["answer"], fragile.checks["answer"]}) == 3
    assert len(ours.turns) == len(fragile.turns) == SCHEDULE.rounds
    assert (old.failure, old.reason) == ("refuses", "RuntimeError: needs a newer CPU")
    assert (fragile.setting, fragile.passed_over) == ("good", {"bad": "crashes"})


def test_a_hopeless_peer_is_stopped():
    outcomes = run_race(replace(SCHEDULE, patience=0.05), fast=works, slow=hangs)
    assert [outcome.failure for outcome in outcomes.values()] == [None, "stopped"]


def test_workers_do_not_inherit_what_slows_numpy(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    with closing(Worker()) as worker:
        assert worker.call(os.getenv, "OPENBLAS_CORETYPE") is None


def test_speedup_is_over_the_best_peer_that_has_a_time():
    outcomes = {
        "halftile": Outcome(turns=[1, 1, 9]),
        "near": Outcome(turns=[2]),
        "far": Outcome(first_call=8, failure="stopped"),
        "broken": Outcome(turns=[0.1], failure="crashes"),
    }
    assert speedup(outcomes) == 2
    assert speedup(outcomes, ["far"]) == 8
    assert speedup(outcomes, ["broken", "absent"]) is None


@pytest.mark.parametrize(("peer", "exceeds"), [(0.9, True), (1.1, False)])
def test_a_ceiling_that_a_peer_exceeds_is_flagged(peer, exceeds):
    outcomes = {"halftile": Outcome(turns=[2]), "numpy": Outcome(turns=[peer])}
    result = Result(Product(1, 1, 1), outcomes, ceiling_turns=[1])
    assert (result.share(), result.exceeds_ceiling) == (0.5, exceeds)


@pytest.mark.parametrize("itemsize", [2, 4])
def test_the_rotation_is_filled_in_every_type(itemsize):
    matrices = Weights(30, 70, rotation=100_000, gated=True).matrices(itemsize)
    assert sum(matrix.size for matrix in matrices) * itemsize >= 100_000
    assert len(matrices) % 2 == 0


def test_the_peak_includes_memory_that_was_freed():
    _, _, peak = footprint.in_fresh_process(footprint.measure, fills_and_frees_128_mib)
    if peak is None:
        pytest.skip("this system cannot reset the peak")
    assert peak > 0.9 * 2**27
