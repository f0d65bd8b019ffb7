"""DBSCAN in three passes over pairs of blocks: count neighbours, link core rows, label the border.

Each block is first clustered alone, and the passes look only at what that leaves open. None lists
the neighbours of a core row, so a task's memory and its result are linear in its rows, however
dense they are.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from halftile._integrations.dask import blocks, components, floats
from halftile._integrations.dask.blocks import Block, Rows
from halftile._integrations.dask.components import Forest, Groups, Ids
from halftile._integrations.dask.graph import Graph
from halftile.arrays import Array
from halftile.search import across
from halftile.search.dbscan import dbscan
from halftile.search.index import Index

_UNLABELLED = np.iinfo(np.int64).max  # above every label, since the lowest wins
_PAIRS_AT_ONCE = 1 << 21  # of a fringe row and a core neighbour


@dataclass(frozen=True)
class Rule:
    """What makes two rows neighbours, and a row core."""

    metric: str
    eps: float
    min_samples: int

    def is_core(self, counts: Ids) -> Array:
        return counts >= self.min_samples

    def is_fringe(self, counts: Ids) -> Array:
        """Not core, but with a neighbour that may be."""
        return (counts > 1) & (counts < self.min_samples)

    def count(self, rows: Array, others: Array, counts: Ids, other_counts: Ids) -> list[Ids]:
        """The counts of both sides, with their neighbours on the other side added."""
        both = np.concatenate([counts, other_counts])
        across.count(rows, others, both, self.eps, self.min_samples, self.metric)
        return np.split(both, [len(rows)])

    def link(self, rows: Array, others: Array, groups: Ids, other_groups: Ids) -> Ids:
        both = np.concatenate([groups, other_groups])
        return across.link(rows, others, both, self.eps, self.metric)


class Alone(NamedTuple):
    """What DBSCAN finds in a block by itself. A count includes the row, and is exact if short."""

    counts: Ids
    labels: Ids


def build(data: da.Array, eps: float, min_samples: int, metric: str) -> da.Array:
    """The lazy labels, for arguments that have been checked."""
    rule, full = Rule(metric, eps, min_samples), blocks.plan_clustering(data)
    graph = Graph([data], "dbscan", full, metric, int(floats.ranks(eps)), min_samples)
    parts = blocks.split(graph, "dbscan", "data", data, full)

    alone = [graph.add(_cluster_alone, rule, block.rows, queued=True) for block in parts]
    counts = _plan_counts(graph, rule, parts, alone)
    counted = list(zip(parts, counts, strict=True))
    cores = [graph.add(_take_core, rule, block.rows, count) for block, count in counted]
    groups = [
        graph.add(_link_within, rule, core, own, count, block.first)
        for (block, count), core, own in zip(counted, cores, alone, strict=True)
    ]
    numbering = _plan_links(graph, rule, cores, groups)
    numbers = [graph.add(components.look_up, numbering, own) for own in groups]

    labels = []
    for (block, count), own in zip(counted, numbers, strict=True):
        fringe = graph.add(_take_fringe, rule, block.rows, count)
        offers = [
            graph.add(_adopt, rule, fringe, core, theirs, queued=True)
            for core, theirs in zip(cores, numbers, strict=True)
        ]
        labels.append(graph.add(_label, rule, count, own, graph.reduce(_least, offers)))
    lengths = [block.length for block in parts]
    return graph.array("labels", labels, lengths, data.chunks[0], np.empty(0, np.int64))


def _plan_counts(
    graph: Graph, rule: Rule, parts: Sequence[Block], alone: Sequence[TaskRef]
) -> list[TaskRef]:
    """Each block's counts of neighbours in all the data."""
    gains: list[list[Task]] = [[] for _ in parts]
    for i, j in itertools.combinations(range(len(parts)), 2):
        sides = parts[i].rows, alone[i], parts[j].rows, alone[j]
        both = graph.add(_count_across, rule, *sides, queued=True)
        gains[i].append(Task(None, operator.getitem, both, 0))
        gains[j].append(Task(None, operator.getitem, both, 1))
    return [
        graph.add(_add_gains, rule, own, graph.reduce(_total, gained) if gained else 0)
        for own, gained in zip(alone, gains, strict=True)
    ]


def _plan_links(
    graph: Graph, rule: Rule, cores: Sequence[TaskRef], groups: Sequence[TaskRef]
) -> TaskRef:
    """The cluster number of every block's roots."""
    within = [Task(None, components.unlinked, own) for own in groups]
    between = [
        graph.add(_link_across, rule, *one, *other, queued=True)
        for one, other in itertools.combinations(zip(cores, groups, strict=True), 2)
    ]
    return graph.add(components.number, graph.reduce(components.connect, [*within, *between]))


def _cluster_alone(rule: Rule, block: Rows) -> Alone:
    counts = np.empty(len(block.values), np.int64)
    with blocks.naming_bad_values(rule.metric, block):
        found = dbscan(block.values, rule.eps, rule.min_samples, metric=rule.metric, counts=counts)
    return Alone(counts, found.labels)


def _count_across(
    rule: Rule, one: Rows, one_alone: Alone, other: Rows, other_alone: Alone
) -> tuple[Ids, Ids]:
    """The neighbours that each block has in the other, for the rows that it leaves short of core.

    Two core rows never meet, and no other pair meets twice.
    """
    short, other_short = (~rule.is_core(alone.counts) for alone in (one_alone, other_alone))
    before, other_before = one_alone.counts[short], other_alone.counts[other_short]
    theirs, ours = rule.count(other.values, _take(one.values, short), other_alone.counts, before)
    theirs = theirs[other_short]
    if len(theirs):
        core, asking = _take(one.values, ~short), _take(other.values, other_short)
        _, theirs = rule.count(core, asking, one_alone.counts[~short], theirs)
    return ours - before, theirs - other_before


def _total(*gains: Ids) -> Ids:
    return sum(gains[1:], gains[0])


def _add_gains(rule: Rule, alone: Alone, gains: Ids | int) -> Ids:
    counts = alone.counts.copy()
    counts[~rule.is_core(counts)] += gains
    return counts


def _take(rows: Array, wanted: Array) -> Array:
    return rows if wanted.all() else rows[wanted]


def _take_core(rule: Rule, block: Rows, counts: Ids) -> Array:
    return _take(block.values, rule.is_core(counts))


def _take_fringe(rule: Rule, block: Rows, counts: Ids) -> Array:
    return _take(block.values, rule.is_fringe(counts))


def _link_within(rule: Rule, core: Array, alone: Alone, counts: Ids, first: int) -> Groups:
    """Add to a block's own clusters the rows that only other blocks made core."""
    rows = np.flatnonzero(rule.is_core(counts))
    labels, new = alone.labels[rows], ~rule.is_core(alone.counts[rows])
    labels[new] = labels[~new].max(initial=-1) + 1 + np.arange(np.count_nonzero(new))
    lowest = rule.link(core, _take(core, new), labels, labels[new])
    return components.grouped(first + rows, lowest[labels])


def _link_across(rule: Rule, core: Array, own: Groups, later: Array, theirs: Groups) -> Forest:
    """The roots that the core rows of two blocks connect to another."""
    roots = np.concatenate([own.roots, theirs.roots])
    others = roots[rule.link(core, later, own.members, theirs.members + len(own.roots))]
    linked = others != roots
    return Forest(roots[linked], others[linked])


def _adopt(rule: Rule, fringe: Array, core: Array, labels: Ids) -> Ids:
    """For each fringe row, the lowest label among its neighbours in `core`.

    The fringe is usually the smaller side, so it gets the index, and the core rows are the queries.
    """
    adopted = np.full(len(fringe), _UNLABELLED)
    step = math.ceil(_PAIRS_AT_ONCE / rule.min_samples)
    for start in range(0, len(fringe) if len(core) else 0, step):
        index = Index(fringe[start : start + step], metric=rule.metric, copy=False)
        found = index._search_radius(core, rule.eps, on_sum=True)
        np.minimum.at(adopted, start + found.indices, np.repeat(labels, np.diff(found.offsets)))
    return adopted


def _least(*labels: Ids) -> Ids:
    return np.asarray(np.min(labels, axis=0))


def _label(rule: Rule, counts: Ids, core: Ids, fringe: Ids) -> Ids:
    labels = np.full(len(counts), -1, np.int64)
    labels[rule.is_core(counts)] = core
    labels[rule.is_fringe(counts)] = np.where(fringe == _UNLABELLED, -1, fringe)
    return labels
