"""The progress bar."""

import io
import sys

import pytest
from samples import normal

import halftile as ht
from halftile.search import progress
from halftile.search.call import SearchCall

DATA = normal((300, 20))
CALLS = {
    "knn": lambda: ht.knn(DATA, None, 3),
    "Index.search": lambda: ht.Index(DATA).search(None, 3),
    "Index.search_radius": lambda: ht.Index(DATA).search_radius(DATA[:0], 3),
    "Index.pairs": lambda: ht.Index(DATA).pairs(3),
    "pairwise_distances": lambda: ht.pairwise_distances(DATA),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(monkeypatch, stream, call):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        call()
    return stream.getvalue()


@pytest.mark.parametrize("name", CALLS)
def test_on_request_each_search_draws_one_bar_to_the_end(capsys, name):
    ht.set_config(progress=True)
    CALLS[name]()
    out, err = capsys.readouterr()
    assert not out
    assert err.count("\n") == 1
    assert err.split("\r")[-1].startswith(f"{name}: 100%")


@pytest.mark.parametrize(
    ("setting", "stream", "long", "shown"),
    [
        (None, Terminal, True, True),
        (None, Terminal, False, False),
        (None, io.StringIO, True, False),
        (False, Terminal, True, False),
    ],
)
def test_by_default_only_a_long_call_on_a_terminal(monkeypatch, setting, stream, long, shown):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0 if long else 3600)
    ht.set_config(progress=setting)

    def half_done():
        with SearchCall("knn", ()) as call:
            if advance := call.progress():
                advance(0.5)

    text = written(monkeypatch, stream(), half_done)
    assert bool(text) == shown
    assert "\n" not in text  # it leaves no line behind


def test_the_share_done_rises_through_a_long_search(monkeypatch):
    shares = []
    monkeypatch.setattr(progress.Bar, "update", lambda _, done: shares.append(done))
    ht.set_config(progress=True, threads=1)
    index = ht.Index(normal((8000, 64)))
    index.add(normal((3000, 64), seed=1))
    while len(set(shares)) < 4:  # the core reports at intervals, so a fast CPU needs more work
        shares.clear()
        index.search(None, 10)
        index.add(normal((len(index) // 3, 64), seed=len(index)))
    assert shares == pytest.approx(sorted(shares))
    assert 0 <= shares[0] < shares[-1] == 1


def test_a_failed_call_does_not_claim_to_be_done(capsys):
    ht.set_config(progress=True)
    with pytest.raises(ValueError, match="NaN"):
        ht.knn(DATA, DATA * float("nan"), 1)
    assert "100%" not in capsys.readouterr().err


def test_without_a_standard_error_stream(monkeypatch):
    ht.set_config(progress=True)
    monkeypatch.setattr(sys, "stderr", None)
    assert CALLS["knn"]().indices.shape == (300, 3)
