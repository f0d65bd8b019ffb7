"""What has been documented, used as a program would use it.

These tests name nothing private. They pass on version 0.1.0 too, unless their file's name says
"later". Add to them, but change none: a failure here is a user's program that has stopped working.
The files in `saved` stand for users' own, so never write one again.
"""

import csv
import io
import shlex

import numpy as np
import pytest

from halftile.cli import main


@pytest.fixture
def rows():
    return np.random.default_rng(0).standard_normal((60, 12), np.float32)


@pytest.fixture
def distances():
    """A function that gives every distance between two sets of rows, in float64."""

    def between(x, y, metric="euclidean"):
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        squares = ((x[:, None] - y) ** 2).sum(-1)
        norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
        return {
            "euclidean": np.sqrt(squares),
            "sqeuclidean": squares,
            "cosine": 1 - x @ y.T / norms,
            "dot": x @ y.T,
        }[metric]

    return between


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """A function that runs a command in an empty folder, and gives its output as rows of CSV."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        return list(csv.reader(io.StringIO(capsys.readouterr().out)))

    return run
