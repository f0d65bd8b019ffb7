"""The searches that are timed. Each computes its float64 reference once, when it is made."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from halftile_bench.contender import Call
from halftile_bench.search import reference
from halftile_bench.search.datasets import Data


class SearchJob(ABC):
    """What the searches share.

    Attributes
    ----------
    rows : ndarray
        The data.
    queries : ndarray
        The queries, which are the rows themselves in a search of the data against itself.
    algorithms : sequence of str
        The peers' algorithms that are worth trying, ``"brute"`` and ``"kd_tree"``, best first.
    checked : ndarray
        The indices of the queries whose answers are compared with float64.
    """

    precision = "strict"

    def __init__(self, data: Data, algorithms: Sequence[str] = ("brute",)) -> None:
        self.rows = data.rows
        self.is_self_search = len(data.queries) == 0
        self.queries = data.rows if self.is_self_search else data.queries
        self.algorithms = algorithms
        self.checked = reference.sample(len(self.queries), len(self.rows))

    @property
    def queries_per_call(self) -> int:
        """The number of queries that one call answers."""
        return len(self.queries)

    @abstractmethod
    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Compare an answer with float64."""


class Neighbours(SearchJob):
    """Build an index and find each query's `k` nearest rows. The answer is their indices.

    When the data is searched against itself, a library that cannot leave each row out of its own
    answer returns `k_with_self` neighbours.
    """

    def __init__(self, data: Data, k: int, algorithms: Sequence[str] = ("brute",)) -> None:
        super().__init__(data, algorithms)
        self.k = k
        self.k_with_self = k + self.is_self_search
        self._squares, _ = reference.nearest(
            self.rows, self.queries[self.checked], self.k_with_self
        )

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the queries whose neighbours are not the nearest. Any of tied rows will do.

        The recall is the share of all the neighbours found that are among the nearest.
        """
        found = np.asarray(answer)[self.checked]
        if self.is_self_search and found.shape[1] == self.k:
            found = np.column_stack([self.checked, found])
        differ, misses = 0, []
        for query, indices, best in zip(self.checked, found, self._squares, strict=True):
            distinct = np.unique(indices[indices >= 0])
            squares = np.sort(reference.squared_distances(self.rows[distinct], self.queries[query]))
            misses.append(len(best) - np.count_nonzero(squares <= best[-1] * (1 + reference.TIE)))
            differ += len(squares) != len(best) or bool(any(squares > best * (1 + reference.TIE)))
        return {"differ": differ, "recall": 1 - float(np.mean(misses)) / self.k}


class OneQuery(Neighbours):
    """Search an index that is already built. Each call answers the next query."""

    @property
    def queries_per_call(self) -> int:
        """One."""
        return 1

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Answer the remaining queries, and check them all."""
        return super().check(np.vstack([answer, *(call() for _ in self.queries[1:])]), call)


class Prediction(SearchJob):
    """Fit a k-nearest-neighbours classifier or regressor on the labels, and predict the queries."""

    def __init__(self, data: Data, k: int, *, regression: bool) -> None:
        super().__init__(data)
        self.k = k
        self.regression = regression
        self.targets = data.labels.astype(np.float32) if regression else data.labels
        squares, indices = reference.nearest(self.rows, self.queries[self.checked], k + 1)
        # A tie for the last place allows more than one prediction, so such queries are left out.
        is_clear = squares[:, k] > squares[:, k - 1] * (1 + reference.TIE)
        self.checked = self.checked[is_clear]
        self._votes = data.labels[indices[is_clear, :k]]

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the predictions that differ. Any of the classes that tie in a vote will do."""
        predicted = np.ravel(answer)[self.checked]
        if self.regression:
            agrees = np.isclose(predicted, self._votes.mean(axis=1), rtol=1e-5)
        else:
            most = [np.bincount(votes).max() for votes in self._votes]
            agrees = (self._votes == predicted[:, None]).sum(axis=1) == most
        return {"differ": int(np.count_nonzero(~agrees))}


class Pairwise(SearchJob):
    """Compute the Euclidean distance from every query to every row."""

    def __init__(self, data: Data, precision: str) -> None:
        super().__init__(data)
        self.precision = precision
        self.checked = self.checked[:: max(1, len(self.checked) // 20)]
        squares = [reference.squared_distances(self.rows, q) for q in self.queries[self.checked]]
        self._distances = np.sqrt(squares)

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Return the largest relative error, since no contender claims to be exact here."""
        errors = np.abs(np.asarray(answer)[self.checked] - self._distances)
        return {"error": float(np.max(errors / np.where(self._distances, self._distances, 1)))}


class Clustering(SearchJob):
    """Run DBSCAN. The answer is the labels and the indices of the core points."""

    min_samples = 5

    def __init__(self, data: Data, eps: float, algorithms: Sequence[str] = ("brute",)) -> None:
        super().__init__(data, algorithms)
        self.eps = eps
        self._neighbourhoods = reference.within(self.rows, self.rows[self.checked], eps)

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Count the points whose role or label contradicts their float64 neighbourhood.

        A core point shares its label with all its core neighbours, a border point with any one of
        them, and a point that has none is noise. No neighbourhood shows two clusters wrongly
        joined elsewhere, so the clusters are counted too.
        """
        labels = np.ravel(answer[0])
        is_core = np.zeros(len(labels), bool)
        is_core[np.ravel(answer[1]).astype(np.intp)] = True
        differ = 0
        for point, neighbours in zip(self.checked, self._neighbourhoods, strict=True):
            around = set(labels[neighbours[is_core[neighbours]]].tolist())
            if len(neighbours) >= self.min_samples:
                agrees = is_core[point] and labels[point] >= 0 and around == {labels[point]}
            else:
                agrees = not is_core[point] and labels[point] in (around or {-1})
            differ += not agrees
        return {"differ": differ, "clusters": len(np.unique(labels[labels >= 0]))}
