"""DBSCAN in three passes over pairs of blocks: count neighbours, link core rows, label the border.

No pass lists the neighbours of a core row, so a task's memory and its result are linear in its
rows, however dense they are.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from halftile._integrations.dask import blocks, components, floats
from halftile._integrations.dask.blocks import Block, Rows
from halftile._integrations.dask.components import Forest, Ids
from halftile._integrations.dask.graph import Graph
from halftile.arrays import Array
from halftile.search.dbscan import dbscan
from halftile.search.index import Index
from halftile.search.knn import knn

_UNLABELLED = np.iinfo(np.int64).max  # above every label, since the lowest wins
_VALUES_AT_ONCE = 1 << 22  # of a batch's queries and their neighbours
_K_FACTOR = 8


@dataclass(frozen=True)
class Rule:
    """What makes two rows neighbours, and a row core.

    `metric` is never euclidean: DBSCAN compares the sum with eps**2, and not its root with eps.
    """

    metric: str
    radius: float
    min_samples: int

    def is_inside(self, distances: Array) -> Array:
        return floats.ranks(distances) <= floats.ranks(self.radius)

    def is_core(self, counts: Ids) -> Array:
        return counts >= self.min_samples

    def is_fringe(self, counts: Ids) -> Array:
        """Not core, but with a neighbour that may be."""
        return (counts > 1) & (counts < self.min_samples)

    def index(self, rows: Array) -> Index:
        return Index(rows, metric=self.metric, copy=False)

    def components(self, core: Array) -> Ids:
        if len(core) == 0:
            return np.empty(0, np.int64)
        return dbscan(core, self.radius, 1, metric=self.metric).labels


def build(data: da.Array, eps: float, min_samples: int, metric: str) -> da.Array:
    """The lazy labels, for arguments that have been checked."""
    if metric == "euclidean":
        metric, eps = "sqeuclidean", floats.square(eps)
    rule, full = Rule(metric, eps, min_samples), blocks.plan(data).data
    graph = Graph([data], "dbscan", full, metric, int(floats.ranks(eps)), min_samples)
    parts = blocks.split(graph, "dbscan", "data", data, full)

    counts = [_plan_counts(graph, rule, block, parts) for block in parts]
    counted = list(zip(parts, counts, strict=True))
    cores = [graph.add(_take_core, rule, block.rows, count) for block, count in counted]
    roots = [
        graph.add(_link_within, rule, core, count, block.first)
        for (block, count), core in zip(counted, cores, strict=True)
    ]
    numbering = _plan_links(graph, rule, cores, roots)
    numbers = [graph.add(components.look_up, numbering, own) for own in roots]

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


def _plan_counts(graph: Graph, rule: Rule, block: Block, every: Sequence[Block]) -> TaskRef:
    """Each row's neighbours, itself included. A count is exact if it is below min_samples."""
    own = graph.add(_count_within, rule, block.rows, queued=True)
    others = [
        graph.add(_count_across, rule, block.rows, own, other.rows, queued=True)
        for other in every
        if other is not block
    ]
    return graph.reduce(_total, [own, *others])


def _plan_links(
    graph: Graph, rule: Rule, cores: Sequence[TaskRef], roots: Sequence[TaskRef]
) -> TaskRef:
    """The cluster number of every block's roots."""
    within = [graph.add(components.distinct, own, own) for own in roots]
    across = [
        graph.add(_link_across, rule, *one, *other, queued=True)
        for one, other in itertools.combinations(zip(cores, roots, strict=True), 2)
    ]
    return graph.add(components.number, graph.reduce(components.connect, within + across))


def _batches(positions: Ids, values_each: int) -> Iterator[Ids]:
    step = math.ceil(_VALUES_AT_ONCE / values_each)
    return (positions[start : start + step] for start in range(0, len(positions), step))


def _count_within(rule: Rule, block: Rows) -> Ids:
    rows = block.values
    with blocks.naming_bad_values(rule.metric, block):
        core = dbscan(rows, rule.radius, rule.min_samples, metric=rule.metric).core
    counts = np.where(core, rule.min_samples, 1)
    if core.all():
        return counts
    index = rule.index(rows)
    for batch in _batches(np.flatnonzero(~core), rows.shape[1] + rule.min_samples):
        offsets, _, found = index.search_radius(rows[batch], rule.radius)
        # A row counts itself even if it does not find itself, as under cosine a zero row does not.
        askers = np.repeat(np.arange(len(batch)), np.diff(offsets))
        counts[batch] += np.bincount(askers[found != batch[askers]], minlength=len(batch))
    return counts


def _count_across(rule: Rule, block: Rows, own: Ids, other: Rows) -> Ids:
    """Neighbours in another block, for the rows that their own block does not make core.

    A radius search could return all of `other` for each. So this asks for the nearest few, and
    again for more where all of those were neighbours and still too few.
    """
    counts = np.zeros_like(own)
    asking = np.flatnonzero(~rule.is_core(own))
    k, most = 1, min(rule.min_samples - 1, len(other.values))
    while len(asking):
        k = min(k * _K_FACTOR, most)
        for batch in _batches(asking, block.values.shape[1] + k):
            with blocks.naming_bad_values(rule.metric, other):
                nearest = knn(other.values, block.values[batch], k, metric=rule.metric)
            counts[batch] = np.count_nonzero(rule.is_inside(nearest.distances), axis=1)
        asking = asking[(k < most) & (counts[asking] == k) & ~rule.is_core(own[asking] + k)]
    return counts


def _total(*counts: Ids) -> Ids:
    return sum(counts[1:], counts[0])


def _take_core(rule: Rule, block: Rows, counts: Ids) -> Array:
    core = rule.is_core(counts)
    return block.values if core.all() else block.values[core]


def _take_fringe(rule: Rule, block: Rows, counts: Ids) -> Array:
    return block.values[rule.is_fringe(counts)]


def _link_within(rule: Rule, core: Array, counts: Ids, first: int) -> Ids:
    """Each core row's root: the lowest row that the core rows of its own block connect it to."""
    return components.lowest(first + np.flatnonzero(rule.is_core(counts)), rule.components(core))


def _link_across(rule: Rule, core: Array, roots: Ids, later: Array, later_roots: Ids) -> Forest:
    """The roots that the core rows of two blocks connect to a lower one."""
    roots = np.concatenate([roots, later_roots])
    lowest = roots
    if len(core) and len(later):
        lowest = components.lowest(roots, rule.components(np.concatenate([core, later])))
    linked = lowest != roots
    return components.distinct(roots[linked], lowest[linked])


def _adopt(rule: Rule, fringe: Array, core: Array, labels: Ids) -> Ids:
    """For each fringe row, the lowest label among its neighbours in `core`."""
    adopted = np.full(len(fringe), _UNLABELLED)
    if len(fringe) and len(core):
        index = rule.index(core)
        for batch in _batches(np.arange(len(fringe)), fringe.shape[1] + rule.min_samples):
            offsets, _, found = index.search_radius(fringe[batch], rule.radius)
            np.minimum.at(adopted, np.repeat(batch, np.diff(offsets)), labels[found])
    return adopted


def _least(*labels: Ids) -> Ids:
    return np.asarray(np.min(labels, axis=0))


def _label(rule: Rule, counts: Ids, core: Ids, fringe: Ids) -> Ids:
    labels = np.full(len(counts), -1, np.int64)
    labels[rule.is_core(counts)] = core
    labels[rule.is_fringe(counts)] = np.where(fringe == _UNLABELLED, -1, fringe)
    return labels
