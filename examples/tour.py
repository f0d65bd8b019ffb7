"""Generate, embed, search and cluster. The texts are the docstrings of Python's standard library.

pip install '.[models,sklearn]'
python examples/tour.py
"""

import ast
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import halftile as ht
from halftile.cluster import HDBSCAN
from halftile.models import Embedder, LanguageModel

QUESTIONS = ["How do I delete a folder and all that it holds?", "average of some numbers"]


@contextmanager
def step(title: str) -> Iterator[None]:
    print(f"\n{title}")
    start = time.perf_counter()
    yield
    print(f"  ({time.perf_counter() - start:.2f} s)")


def summaries() -> dict[str, str]:
    """The first line of each function's docstring, with the function's name."""
    return {
        docstring.splitlines()[0]: f"{path.stem}.{node.name}"
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef) and (docstring := ast.get_docstring(node))
    }


def main() -> None:
    lm = LanguageModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    embedder = Embedder.load("sentence-transformers/all-MiniLM-L6-v2")
    names = summaries()
    texts = list(names)

    request = "What is a Python decorator? Answer in two sentences."
    with step(f"Generate: {request}"):
        for piece in lm.stream([{"role": "user", "content": request}], max_new_tokens=80):
            print(piece, end="", flush=True)
        print()

    with step(f"Embed {len(texts):,} docstrings"):
        vectors = embedder.encode(texts)

    index = ht.Index(vectors, metric="cosine")
    for question in QUESTIONS:
        with step(f"Search: {question}"):
            for row in index.search(embedder.encode(question), k=3).indices[0]:
                print(f"  {names[texts[row]]}: {texts[row]}")

    with step("Cluster: the middle of the largest clusters"):
        labels = HDBSCAN(min_cluster_size=8, min_samples=3, copy=True).fit_predict(vectors)
        sizes = np.bincount(labels[labels >= 0])
        for label in np.argsort(-sizes)[:5]:
            middle = index.search(vectors[labels == label].mean(axis=0), k=1).indices.item()
            print(f"  {sizes[label]:4} like {texts[middle]!r}")


if __name__ == "__main__":
    main()
