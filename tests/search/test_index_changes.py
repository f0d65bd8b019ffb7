"""Ids, and adding, replacing and removing rows by them."""

import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import BF16, normal
from search.hard_data import each_metric
from search.oracle import assert_identical

import halftile as ht
from halftile.search.parts import Part

DATA = normal((50, 20))
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def holdings(index):
    return index.ids.tolist(), index.get(index.ids).tobytes(), index.add(DATA[:0])


def test_ids_are_the_row_numbers_by_default():
    index = ht.Index(DATA)
    assert_array_equal(index.ids, np.arange(50), strict=True)
    assert [value in index for value in (0, np.uint8(49), 50, -1)] == [True, True, False, False]
    assert not any(value in index for value in (2**70, LOWEST, 1.0, True, "1", None))


def test_rows_come_back_by_id():
    index = ht.Index(DATA[:3], ids=[7, -2, 100])
    assert_identical([index.get([100, 7, 100])], [DATA[[2, 0, 2]]])
    assert_identical([index.get(-2), index.get([])], [DATA[1], DATA[:0]])


def test_an_index_keeps_its_own_ids():
    ids = np.arange(50) * 2
    index = ht.Index(DATA[:10], ids=ids[:10], copy=False)
    index.add(DATA[10:30], ids=ids[10:30])[:] = 0
    index.upsert(DATA[30:], ids=ids[30:])
    index.get(index.ids)[:] = ids[:] = 0
    assert holdings(index) == holdings(ht.Index(DATA, ids=range(0, 100, 2)))
    with pytest.raises(ValueError, match="read-only"):
        index.ids[0] = 1


@pytest.mark.parametrize(
    "ids",
    [
        (3, 1, 2),
        dict.fromkeys([3, 1, 2]).keys(),
        [np.int8(3), np.uint64(1), 2],
        np.array([3, 0, 1, 0, 2], ">u8")[::2],
        np.array([3, 1, 2], object),
    ],
    ids=repr,
)
def test_ids_in_any_collection(ids):
    assert ht.Index(DATA[:3], ids=ids).ids.tolist() == [3, 1, 2]


def test_new_ids_follow_the_largest_ever_used():
    index = ht.Index(DATA[:2], ids=[-9, -5])
    assert index.add(DATA[:2]) == range(2)
    assert index.add(DATA[0], ids=70).tolist() == [70]
    assert index.remove({70, 1, 12345}) == 2
    assert index.add(DATA[:3]) == range(71, 74)
    index.upsert(DATA[0], ids=HIGHEST - 1)
    assert index.add(DATA[0]) == range(HIGHEST, HIGHEST + 1)
    with pytest.raises(ValueError, match=f"the ids after {HIGHEST} would pass what int64 can hold"):
        index.add(DATA[0])


def test_a_mask_means_the_same_rows_after_an_upsert():
    rows = np.eye(3)
    index = ht.Index(rows)
    index.upsert(rows[0], ids=0)
    assert index.search(rows[0], 1, mask=[True, False, False]).indices.tolist() == [[0]]


def test_absurd_sizes_name_their_argument():
    index = ht.Index(DATA)
    for k in (10**12, 10**30, 10**400):
        with pytest.raises(MemoryError, match=f"the result for k={k} would need .*; lower k"):
            index.search(DATA[0], k, pad=True)
    for many in (10**12, 10**30):
        with pytest.raises(ValueError, match=f"there are {many} ids for 50 rows"):
            ht.Index(DATA, ids=range(many))
    with pytest.raises(ValueError, match="there are more ids than the 50 rows"):
        index.add(DATA, ids=itertools.count(50))
    for call in (index.get, index.remove, index.metadata, lambda i: index.search(DATA, 1, among=i)):
        with pytest.raises(MemoryError, match=r"(ids|among), which has 1,000,000,000,000 values"):
            call(range(10**12))
    assert ht.Index(DATA[:3], ids=range(LOWEST, HIGHEST, HIGHEST)).ids.tolist() == [
        LOWEST,
        -1,
        HIGHEST - 1,
    ]


def test_a_replaced_row_keeps_its_place():
    index = ht.Index(DATA[:30])
    index.upsert(DATA[40:42], ids=[4, 77])
    assert index.ids.tolist() == [*range(30), 77]
    assert index.search(DATA[40:42], 1).indices.tolist() == [[4], [77]]
    assert index.search(DATA[4], 1).distances > 0


@each_metric
def test_an_index_may_be_empty(metric, tmp_path):
    emptied = ht.Index(DATA, metric=metric)
    assert emptied.remove(emptied.ids) == 50
    emptied.save(tmp_path / "index")
    loaded = ht.Index.load(tmp_path / "index", mmap=True)
    for index, first in [(ht.Index(DATA[:0], metric=metric), 0), (emptied, 50), (loaded, 50)]:
        assert (index.shape, index.dtype, index.nbytes) == ((0, 20), np.float32, 0)
        assert index.search(DATA[:2], 1, pad=True).indices.tolist() == [[-1], [-1]]
        assert index.search(None, 3, pad=True).indices.shape == (0, 3)
        assert index.search_radius(DATA[:2], 9).offsets.tolist() == [0, 0, 0]
        assert not len(index.pairs(9).i)
        with pytest.raises(ValueError, match="k is 1 but the data has no rows; pass pad=True"):
            index.search(DATA, 1)
        with pytest.raises(ValueError, match="queries has NaN in row 0"):
            index.search(DATA * np.nan, 1, pad=True)
        assert index.add(DATA) == range(first, first + 50)


@pytest.mark.parametrize("change", ["add", "upsert"])
@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([70, 71, 70], ValueError, "ids has 70 more than once"),
        ([70, 71], ValueError, "there are 2 ids for 3 rows"),
        ([-1, 2**63, 72], ValueError, "ids has 9223372036854775808, which int64 cannot hold"),
        ([70, 71, LOWEST - 1], ValueError, "-9223372036854775809, which int64 cannot hold"),
        (np.uint64([70, 71, 2**64 - 1]), ValueError, "18446744073709551615, which int64"),
        ([70, 71.5, 72], TypeError, "ids has 71.5; an id must be an integer"),
        (np.ones(3), TypeError, "ids has 1.0; an id must be an integer"),
        (np.ones(3, bool), TypeError, "ids has True"),
        (np.arange(3).astype("M8[ns]"), TypeError, "ids is datetime64"),
        (["a", "b", "c"], TypeError, "ids has 'a'"),
        ({90, 71, 100}, TypeError, "ids is a set, which has no order"),
        ("abc", TypeError, "ids must be whole numbers, got 'abc'"),
        (np.ones((3, 1), int), ValueError, r"ids has shape \(3, 1\)"),
    ],
)
def test_bad_ids_are_named_and_change_nothing(change, ids, error, message):
    index = ht.Index(DATA)
    with pytest.raises(error, match=message):
        getattr(index, change)(DATA[:3], ids=ids)
    assert holdings(index) == holdings(ht.Index(DATA))
    with pytest.raises(error, match=message):
        ht.Index(DATA[:3], ids=ids)


def test_a_set_of_ids_serves_only_where_order_does_not_matter():
    index = ht.Index(DATA[:3], ids=dict.fromkeys([9, 1, 100]).keys())
    assert index.ids.tolist() == [9, 1, 100]
    with pytest.raises(TypeError, match="ids is a set"):
        index.get({9, 1})
    assert index.search(DATA[0], 1, among={9, 1}).indices.tolist() == [[9]]
    assert index.remove({9, 1}) == 2


def test_ids_that_should_be_absent_or_present():
    index = ht.Index(DATA)
    index.remove(9)
    before = holdings(index)
    with pytest.raises(ValueError, match=r"the id 8 is present already; .* upsert"):
        index.add(DATA[:2], ids=[9, 8])
    with pytest.raises(KeyError, match="ids has 9, which is not in the index"):
        index.get([8, 9])
    with pytest.raises(KeyError, match="among has 50, which is not in the index"):
        index.search(DATA, 1, among=[8, 50])
    with pytest.raises(ValueError, match="which int64 cannot hold"):
        index.remove([1, 2**64])
    assert holdings(index) == before


def test_a_change_that_fails_late_leaves_no_trace(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    index, expected = ht.Index(DATA), ht.Index(DATA)
    with monkeypatch.context() as patch:
        patch.setattr(Part, "segment", interrupt)
        with pytest.raises(KeyboardInterrupt):
            index.upsert(DATA[:10] + 1, ids=range(10))
        with pytest.raises(KeyboardInterrupt):
            index.remove(range(20, 40))
    for each in (index, expected):
        assert each.remove([45, 21]) == 2
        each.add(DATA[0], ids=99)
    assert holdings(index) == holdings(expected)
    assert_identical(index.search(DATA, 3), expected.search(DATA, 3))


@pytest.mark.parametrize(
    ("dtype", "given", "kept", "too_large"),
    [
        (np.float32, 0.1, np.float32(0.1), 1e39),
        (np.float16, 2049, 2048, 1e5),
        (BF16, 1.01, 1.0078125, 1e39),
        (np.int8, -2.6, -3, 127.5),
        (np.uint8, 254.6, 255, -0.6),
    ],
)
def test_rounding_on_request(dtype, given, kept, too_large):
    index = ht.Index(np.zeros((1, 1), dtype))
    with pytest.raises(ValueError, match="to round it, pass round=True"):
        index.add([[given]])
    index.add([[given]], round=True)
    index.upsert([[given]], ids=0, round=True)
    with pytest.raises(ValueError, match="in row 1, column 0, which is beyond the range of"):
        index.add([[given], [too_large]], round=True)
    with pytest.raises(ValueError, match="NaN in row 0"):
        index.add([[np.nan]], round=True)
    assert index.get(index.ids).tolist() == [[kept], [kept]]


def test_removed_rows_give_their_memory_back():
    data = normal((4000, 64))
    index, borrowed = ht.Index(data, copy=False), weakref.ref(data)
    full = index.nbytes
    del data
    for id in range(3000):
        index.remove(id)
    assert borrowed() is None
    assert index.nbytes < 0.3 * full


def test_replacing_one_row_again_and_again_takes_no_more_memory():
    index = ht.Index(normal((2000, 20)))
    fresh = index.nbytes
    for row in normal((3000, 20), seed=1):
        index.upsert(row, ids=5)
    assert index.nbytes < 1.3 * fresh
    assert_identical([index.get(5)], [row])
