"""How well the clusters of sentences' vectors agree with the categories that WordNet gives them."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import halftile as ht
from halftile.io.tables import Column
from halftile_bench.embed import WORDNET
from halftile_bench.run import Run
from halftile_bench.search.datasets import Rows, wordnet_embeddings

_MIN_CLUSTER_SIZE = 15
_NEIGHBORS = 15


def suite(run: Run, quick: bool, _: Path) -> None:
    """Cluster in each way, and compare the labels with the categories."""
    from sklearn.metrics import adjusted_mutual_info_score

    vectors, lines = wordnet_embeddings(), WORDNET.read_text().splitlines()
    sample = np.random.default_rng(0).permutation(len(vectors))[: 2000 if quick else 30_000]
    categories = np.array([line.split()[1] for line in lines if " | " in line])[sample]
    caption = (
        f"MiniLM's vectors of {len(sample):,} definitions of nouns. AMI is the adjusted mutual "
        f"information with their {len(set(categories))} categories, where noise is one cluster."
    )
    columns = [
        Column("Method", 30, text=True),
        *(Column(t, 8) for t in ("Clusters", "Noise", "AMI")),
    ]
    with run.table("Topics", caption, columns) as table:
        for method, labels in _clusterings(vectors[sample]):
            count, noise = int(labels.max()) + 1, float(np.mean(labels < 0))
            agreement = adjusted_mutual_info_score(categories, labels)
            table.add([method, str(count), f"{noise:.0%}", f"{agreement:.2f}"])
            run.record("topics", method=method, clusters=count, noise=noise, ami=agreement)


def _clusterings(rows: Rows) -> Iterator[tuple[str, Any]]:
    from halftile.cluster import HDBSCAN, KMeans

    hdbscan = HDBSCAN(_MIN_CLUSTER_SIZE, copy=True)
    yield "HDBSCAN", hdbscan.fit_predict(rows)
    yield "k-means", KMeans(200, random_state=0).fit_predict(rows)
    if find_spec("umap"):
        from umap import UMAP

        distances, indices = ht.knn(rows, None, _NEIGHBORS - 1, metric="cosine")
        own = np.arange(len(rows))
        graph = np.column_stack([own, indices]), np.column_stack([0.0 * own, distances])
        umap = UMAP(_NEIGHBORS, n_components=5, min_dist=0, random_state=0, precomputed_knn=graph)
        yield "UMAP to 5 columns, HDBSCAN", hdbscan.fit_predict(umap.fit_transform(rows))
