"""An index behaves as a dictionary does, through any history and beside other threads."""

import pickle
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from hypothesis import settings, stateful
from hypothesis import strategies as st
from search.dictionary import Dictionary
from search.hard_data import METRICS
from search.oracle import assert_identical

import halftile as ht

ODD_IDS = [-(2**63), -1, 2**32, 2**62]
seeds = st.integers(0, 2**16)
counts = st.sampled_from([1, 1, 2, 5, 17, 90])


def tied_rows(rng, count, columns):
    """So few values that most distances are tied, and some rows are zero."""
    return rng.integers(-1, 2, (count, columns)).astype(np.float32) * rng.integers(
        3, size=(count, 1)
    ).astype(np.float32)


CELLS = {"tag": ["a", "b", "", None], "year": [1, 2, 2**60, None], "ok": [True, False, None]}


def some_cells(rng, count):
    """Some of the columns, as lists."""
    names = [name for name in CELLS if rng.random() < 0.6]
    return {n: [CELLS[n][at] for at in rng.integers(len(CELLS[n]), size=count)] for n in names}


def holds(index, model):
    return (
        index.ids.tolist() == list(model)
        and index.get(index.ids).tobytes() == model.rows().tobytes()
    )


class History(stateful.RuleBasedStateMachine):
    @stateful.initialize(
        metric=st.sampled_from(METRICS),
        columns=st.sampled_from([2, 20]),
        count=st.sampled_from([0, 3, 200]),
        seed=seeds,
    )
    def start(self, metric, columns, count, seed):
        rows = tied_rows(np.random.default_rng(seed), count, columns)
        cells = some_cells(np.random.default_rng(seed), count)
        self.index, self.next_id = ht.Index(rows, metadata=cells, metric=metric), count
        self.model, self.cells = Dictionary(metric, columns), {}
        self.write(range(count), rows, cells)

    def some_ids(self, rng, count):
        """Different ids, of which about half are present."""
        present = rng.permutation(self.model.ids())[:count]
        others = rng.choice([*ODD_IDS, *range(400)], count)
        return rng.permutation(np.unique([*present, *others]))[:count].tolist()

    def some_where(self, rng):
        """Conditions on some of the known columns, and the ids that meet them."""
        where = {n: v for n, v in some_cells(rng, rng.integers(1, 3)).items() if n in self.cells}
        ids = [i for i in self.model if all(self.cells[n].get(i) in v for n, v in where.items())]
        return {n: v[0] if len(v) == 1 else v for n, v in where.items()}, ids

    def write(self, ids, rows, cells):
        for name in {**self.cells, **cells}:
            column = self.cells.setdefault(name, {})
            column.update(zip(ids, cells.get(name, [None] * len(ids)), strict=True))
        for id, row in zip(ids, rows, strict=True):
            self.model[id] = row
            self.next_id = max(self.next_id, id + 1)

    @stateful.rule(count=counts, seed=seeds, replaces=st.booleans())
    def add(self, count, seed, replaces):
        rng = np.random.default_rng(seed)
        rows, cells = tied_rows(rng, count, self.model.columns), some_cells(rng, count)
        ids, (where, old) = range(self.next_id, self.next_id + count), self.some_where(rng)
        if replaces and where:
            cells = {name: [CELLS[name][0]] * count for name in where} | cells
            assert self.index.replace(rows, where=where, metadata=cells) == ids
            for id in old:
                del self.model[id]
        else:
            assert self.index.add(rows, metadata=cells) == ids
        self.write(ids, rows, cells)

    @stateful.rule(count=counts, seed=seeds, replaces=st.booleans())
    def write_by_id(self, count, seed, replaces):
        rng = np.random.default_rng(seed)
        ids = [id for id in self.some_ids(rng, count) if replaces or id not in self.model]
        rows, cells = tied_rows(rng, len(ids), self.model.columns), some_cells(rng, len(ids))
        (self.index.upsert if replaces else self.index.add)(rows, ids=ids, metadata=cells)
        self.write(ids, rows, cells)

    @stateful.rule(count=st.sampled_from([None, 5, 90]), seed=seeds)
    def remove_where(self, count, seed):
        rng = np.random.default_rng(seed)
        where, meeting = self.some_where(rng)
        ids = None if count is None else self.some_ids(rng, count)
        if where:
            gone = [self.model.pop(id) for id in meeting if ids is None or id in ids]
            assert self.index.remove(ids, where=where) == len(gone)

    @stateful.rule(count=counts, seed=seeds)
    def remove(self, count, seed):
        ids = self.some_ids(np.random.default_rng(seed), count)
        assert [id in self.index for id in ids] == [id in self.model for id in ids]
        assert self.index.remove(ids * 2) == sum(self.model.pop(id, None) is not None for id in ids)

    @stateful.rule(way=st.sampled_from(["read", "map", "pickle"]))
    def save_and_load(self, way):
        if way == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
            return
        with tempfile.TemporaryDirectory() as folder:
            self.index.save(Path(folder, "index"))
            self.index = ht.Index.load(Path(folder, "index"), mmap=way == "map")

    @stateful.rule(
        count=st.sampled_from([None, 1, 3, 40]),
        k=st.sampled_from([1, 4, 30]),
        share=st.sampled_from([None, 0, 0.05, 0.6]),
        by_mask=st.booleans(),
        by_cells=st.booleans(),
        seed=seeds,
    )
    def search(self, count, k, share, by_mask, by_cells, seed):
        rng, index, model = np.random.default_rng(seed), self.index, self.model
        queries = None if count is None else tied_rows(rng, count, model.columns)
        allowed, limits = None, {}
        if share is not None:
            mask = rng.random(len(model)) < share
            allowed = model.ids()[mask]
            limits = {"mask": mask} if by_mask else {"among": rng.permutation(allowed)}
        if by_cells:
            limits["where"], meeting = self.some_where(rng)
            allowed = [id for id in meeting if allowed is None or id in allowed]
        found = index.search(queries, k, pad=True, **limits)
        assert_identical(found, model.nearest(queries, k, allowed))
        radius = found.distances.flat[-1] if found.distances.size else 1
        found = index.search_radius(queries, radius, **limits)
        assert_identical(found, model.within(queries, radius, allowed))
        if count is None:
            assert_identical(index.pairs(radius), model.pairs(radius))

    @stateful.invariant()
    def agrees(self):
        assert holds(self.index, self.model)
        cells = {name: column.tolist() for name, column in self.index.metadata().items()}
        assert cells == {n: list(map(column.get, self.model)) for n, column in self.cells.items()}
        query = np.ones((1, self.model.columns))
        assert_identical(self.index.search(query, 5, pad=True), self.model.nearest(query, 5))


def test_any_history():
    chosen = settings(
        max_examples=60, stateful_step_count=25, deadline=None, derandomize=True, database=None
    )
    stateful.run_state_machine_as_test(History, settings=chosen)


def test_searches_saves_and_loads_see_each_change_whole(tmp_path):
    """Whatever a reader gets must be right for one of the states that the index had meanwhile."""
    rng = np.random.default_rng(0)
    rows, queries = tied_rows(rng, 300, 20), tied_rows(rng, 2, 20)
    index, states = ht.Index(rows), [Dictionary("euclidean", 20, enumerate(rows))]
    done, have_read = threading.Event(), threading.Semaphore(0)

    def reload():
        index.save(tmp_path / "index")
        return ht.Index.load(tmp_path / "index", mmap=True)

    def same(found, expected):
        return all(map(np.array_equal, found, expected))

    def read(look, is_right):
        seen = []
        while not done.is_set():
            first = max(len(states) - 2, 0)  # the last may not have been made yet
            seen.append((first, look(), len(states)))
            have_read.release()
        return [
            any(is_right(found, state) for state in states[a:b])
            for a, found, b in seen[:: len(seen) // 150 + 1]
        ]

    readers = [
        (lambda: index.search(queries, 40), lambda f, s: same(f, s.nearest(queries, 40))),
        (lambda: index.search_radius(queries, 99), lambda f, s: same(f, s.within(queries, 99))),
        (lambda: index.ids, lambda ids, state: ids.tolist() == list(state)),
        (lambda: pickle.loads(pickle.dumps(reload())), holds),
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(len(readers)) as pool:
        verdicts = [pool.submit(read, *reader) for reader in readers]
        try:
            for step in range(600):
                assert have_read.acquire(timeout=60)
                state, ids = states[-1].copy(), rng.choice(400, rng.integers(1, 9), False).tolist()
                new = tied_rows(rng, len(ids), 20)
                if step % 4:
                    state.update(zip(ids, new, strict=True))
                else:
                    for id in ids:
                        state.pop(id, None)
                states.append(state)
                index.upsert(new, ids=ids) if step % 4 else index.remove(ids)
        finally:
            done.set()
            sys.setswitchinterval(interval)
    assert all(all(verdict.result()) for verdict in verdicts)
    assert holds(index, states[-1])


def test_a_long_history_gives_the_bits_of_a_fresh_index():
    rng = np.random.default_rng(0)
    rows, queries = tied_rows(rng, 30_000, 12), tied_rows(rng, 50, 12)
    index, model = ht.Index(rows[:10_000]), Dictionary("euclidean", 12, enumerate(rows[:10_000]))
    for row, id in zip(rows[10_000:], rng.integers(14_000, size=20_000).tolist(), strict=True):
        was_present = id in model
        if rng.random() < 0.3:
            model.pop(id, None)
            assert index.remove(id) == was_present
        else:
            (index.upsert if was_present else index.add)(row, ids=id)
            model[id] = row
    shuffled = rng.permutation(model.ids())
    fresh = ht.Index([model[id] for id in shuffled], ids=shuffled)
    assert holds(index, model)
    assert index.nbytes < 1.5 * fresh.nbytes
    for each in (index, fresh):
        assert_identical(each.search(queries, 20), model.nearest(queries, 20))
