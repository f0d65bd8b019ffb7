"""What an index must answer, from a plain dictionary of its rows by id."""

import numpy as np
from search.oracle import distances


class Dictionary(dict):
    def __init__(self, metric, columns, items=()):
        super().__init__(items)
        self.metric, self.columns = metric, columns
        self._sign = -1 if metric == "dot" else 1

    def copy(self):
        return Dictionary(self.metric, self.columns, self)

    def ids(self):
        return np.array(list(self), np.int64)

    def rows(self):
        return np.array(list(self.values()), np.float32).reshape(len(self), self.columns)

    def _ranked(self, queries, allowed):
        """For each query, the values and ids of the rows that it may have, best first."""
        ids, rows = self.ids(), self.rows()
        wanted = np.ones(len(ids), bool) if allowed is None else np.isin(ids, allowed)
        every = distances(rows if queries is None else queries, rows[wanted], self.metric)
        for at, values in enumerate(every):
            order = np.lexsort((ids[wanted], self._sign * values))
            if queries is None:
                order = order[ids[wanted][order] != ids[at]]
            yield values[order], ids[wanted][order]

    def nearest(self, queries, k, allowed=None):
        count = len(self if queries is None else queries)
        found = np.full((count, k), self._sign * np.inf), np.full((count, k), -1)
        for at, (values, ids) in enumerate(self._ranked(queries, allowed)):
            found[0][at, : len(ids)], found[1][at, : len(ids)] = values[:k], ids[:k]
        return found

    def within(self, queries, radius, allowed=None):
        offsets, values, ids = [0], [], []
        for ranked in self._ranked(queries, allowed):
            inside = self._sign * ranked[0] <= self._sign * radius
            values += ranked[0][inside].tolist()
            ids += ranked[1][inside].tolist()
            offsets.append(len(ids))
        return np.array(offsets), np.array(values, float), np.array(ids, np.int64)

    def pairs(self, radius):
        offsets, values, j = self.within(None, radius)
        i = np.repeat(self.ids(), np.diff(offsets))
        order = np.lexsort((j, i))
        order = order[i[order] < j[order]]
        return i[order], j[order], values[order]
