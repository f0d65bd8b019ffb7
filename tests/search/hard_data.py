"""Seeded searches on data that is hard for a low-precision filter."""

import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from search.oracle import Oracle

METRICS = ("euclidean", "sqeuclidean", "cosine", "dot")
DTYPES = tuple(
    map(np.dtype, (np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8))
)

each_metric = pytest.mark.parametrize("metric", METRICS)
each_stored_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def blobs(random, shape, centres=5, spread=1e-3):
    middles = random.standard_normal((centres, shape[1]))
    return middles[random.integers(centres, size=shape[0])] + spread * random.normal(size=shape)


def shell(random, shape):
    """Half the rows near the origin, and the others almost equally far from it."""
    rows = random.standard_normal(shape)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[::2] *= 1e-4
    return rows


def low_rank(random, shape, rank, noise):
    """Rows near a subspace that follows no axis."""
    rows = random.standard_normal((shape[0], rank)) @ random.standard_normal((rank, shape[1]))
    return rows + noise * random.standard_normal(shape)


def _line(random, shape):
    # Rounding errors lie along the line too, so the triangle inequality has no slack.
    return random.uniform(-1, 1, (shape[0], 1)) * random.choice([-1, 1], shape[1])


_KINDS = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "blobs": blobs,
    "shell": shell,
    "line": _line,
    "lattice": lambda random, shape: random.integers(-1, 2, shape).astype(float),
    "signs": lambda random, shape: random.choice([-1.0, 1.0], shape),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape),
    "sparse": lambda random, shape: random.normal(size=shape) * (random.random(shape) < 0.05),
    "uneven columns": lambda random, shape: random.normal(
        0, 10 ** random.uniform(-6, 0, shape[1]), shape
    ),
    "uneven rows": lambda random, shape: random.normal(
        0, 10 ** random.uniform(-25, 0, (shape[0], 1)), shape
    ),
}


def _stored(rows, dtype, metric):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.clip(np.rint(rows), limits.min, limits.max).astype(dtype)
    largest = min(float(ml_dtypes.finfo(dtype).max), 2.0**480 if metric == "dot" else np.inf)
    return np.clip(rows, -largest, largest).astype(dtype)


def hard_rows(random, shape, dtype, metric):
    """Rows of some kind, perhaps with an offset, a scale, outliers, zero rows and duplicates."""
    rows = list(_KINDS.values())[random.integers(len(_KINDS))](random, shape)

    def some(share):
        return random.random(len(rows)) < share * (random.random() < 0.3)

    if dtype.kind in "iu":
        rows = rows * random.choice([1, 40, 300]) + random.choice([0, 120])
    else:
        limits = ml_dtypes.finfo(dtype)
        least, most = limits.minexp - limits.nmant, limits.maxexp - 1
        # Near both ends of the type's range, and where squares leave it.
        powers = [0, 0, 0, least + 4, most - 1, least // 2, most // 2, random.integers(least, most)]
        if random.random() < 0.4:
            rows += random.standard_normal(shape[1]) * 2.0 ** random.integers(limits.nmant + 2)
        with np.errstate(over="ignore", under="ignore"):
            rows = np.ldexp(rows, random.choice(powers))
            rows[some(0.03)] *= 2.0 ** min(most, random.choice([10, 30, 59, 62, 200]))
    rows[some(0.1)] = 0
    copies = some(0.6)
    rows[copies] = rows[random.integers(min(len(rows), 4), size=copies.sum())]
    return _stored(rows, dtype, metric)


@dataclass(frozen=True)
class Case:
    seed: int
    metric: str
    data: np.ndarray
    queries: np.ndarray
    k: int  # below the number of rows that the mask allows
    mask: np.ndarray

    @functools.cached_property
    def oracle(self):
        return Oracle(self.data, self.queries, self.metric)

    @functools.cached_property
    def own_oracle(self):
        return Oracle(self.data, None, self.metric)

    def __str__(self):
        return f"seed {self.seed}: {self.metric}, {self.data.dtype} {self.data.shape}, k = {self.k}"


@functools.lru_cache(maxsize=512)
def hard_case(seed, widths, most_rows):
    """Any 24 consecutive seeds cover each metric with each dtype."""
    random = np.random.default_rng(seed)
    metric, dtype = METRICS[seed % 4], DTYPES[seed // 4 % 6]
    count, asked = random.integers(2, most_rows + 1), random.integers(5, 30)
    rows = hard_rows(random, (count + asked, random.choice(widths)), dtype, metric)
    data, queries = rows[:count], rows[count:]
    queries[0] = data[-1]
    if random.random() < 0.25:  # of another type, and nowhere near the data
        queries = hard_rows(random, queries.shape, DTYPES[random.integers(6)], metric)
    k = int(min(random.choice([1, 3, 10, 70]), count - 1))
    mask = random.random(count) < random.choice([0, 0.5, 0.95])
    mask[random.choice(count, k + 1, replace=False)] = True
    return Case(seed, metric, data, queries, k, mask)


def distance_cases(seeds, widths, most_rows):
    """The hard cases under every metric but dot."""
    cases = (hard_case(seed, widths, most_rows) for seed in seeds)
    return [case for case in cases if case.metric != "dot"]
