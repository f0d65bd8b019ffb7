from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from numpy.typing import NDArray

MODELLED: bool
BACKENDS: tuple[str, ...]  # those in this build, besides the native one
BACKEND_NOTES: dict[str, str]  # why each of the others is not
ONEDNN_VERSION: str  # empty without it
RESTART_DEPTH: int
ROTATION_BLOCK: int
MAX_INTEGER_COLUMNS: int
LARGEST_ANGLES: tuple[float, float]
MAX_SEGMENT_ROWS: int

def bfloat16_bits(tensor: object, /) -> NDArray[Any] | None: ...
def empty(shape: Sequence[int], bfloat16: bool, /) -> NDArray[Any]: ...
def cpu_features() -> list[str]: ...
def set_allowed_cpus(count: int, /) -> None: ...
def set_openmp_runtime(entry_point: int, /) -> None: ...
def set_host_team(threads: int, /) -> None: ...

class WeightFingerprint:
    def __init__(
        self,
        weight: object,
        storage: object,
        version: int | None,
        address: int,
        nbytes: int,
        axis: int,
        /,
    ) -> None: ...
    def has_same_sample(self) -> bool: ...
    def admits(self, x: object, weight: object, bias: object, /) -> bool: ...
    def expire(self) -> None: ...

class _Kernel:
    rate: float  # one thread's multiply-adds a second; tests set it, and 0 measures it again
    @property
    def name(self) -> str: ...
    @property
    def isa(self) -> str: ...
    @property
    def needs(self) -> list[str]: ...
    @property
    def fallback_reason(self) -> str: ...
    @property
    def a(self) -> str: ...
    @property
    def b(self) -> str: ...
    @property
    def mr(self) -> int: ...
    @property
    def nr(self) -> int: ...
    @property
    def k_step(self) -> int: ...
    def peak(self, seconds: float, threads: int, /) -> float: ...

class MatmulKernel(_Kernel):
    def memory_rate(self, nbytes: int, seconds: float, threads: int, /) -> float: ...

class Settings:
    def __init__(self, precision: str, backend: str, tuning: str, max_isa: int, /) -> None: ...

class PackedWeight:
    @overload
    def __init__(
        self, weight: NDArray[Any], format: str, settings: Settings, threads: int, /
    ) -> None: ...
    @overload
    def __init__(
        self,
        bytes: NDArray[Any],
        columns: int,
        scales: NDArray[Any],
        settings: Settings,
        threads: int,
        /,
    ) -> None: ...
    @property
    def format(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def scales(self) -> list[float]: ...
    def unpack(self, out: NDArray[Any], threads: int, /) -> None: ...
    def read(self, out: NDArray[Any], threads: int, /) -> None: ...

class Record:
    backend: str
    config: str
    kernel: str
    reason: str
    zones: tuple[float, ...]
    weight_bytes: int
    on_trial: bool

class Tuner:
    def __init__(self, candidates: int, warm_ups: Sequence[int], /) -> None: ...
    @property
    def next(self) -> int: ...
    def report(self, candidate: int, seconds: float, /) -> bool: ...

def matmul_kernels() -> list[MatmulKernel]: ...
def choose_kernel(smallest: int, settings: Settings, /) -> tuple[MatmulKernel, str]: ...
def few_rows(settings: Settings, /) -> int: ...
def lossless_format(plain: str, rows: int, columns: int, settings: Settings, /) -> str: ...
def set_caches(l1: int, l2: int, /) -> None: ...
def set_tuning_file(path: bytes, /) -> None: ...
def clear_plan_cache() -> None: ...
def plan_cache_size() -> int: ...
def convert(
    source: NDArray[Any], target: NDArray[Any], settings: Settings, threads: int, /
) -> None: ...
def multiply(
    kind: int,
    a: Any,
    b: Any,
    up: Any,
    bias: Any,
    scale: Any,
    activation: Any,
    out: NDArray[Any] | None,
    settings: Settings,
    thread_count: Callable[[], int],
    record: Record | None,
    /,
) -> Any: ...

_Array: TypeAlias = NDArray[Any]
_Counts: TypeAlias = tuple[int, int, int]  # pairs, hits, survivors
_Matches: TypeAlias = tuple[_Array, _Array, _Array, _Counts]  # offsets or rows, rows, values
_Progress: TypeAlias = Callable[[float], None] | None

class BadValue(ValueError): ...

class FilterKernel(_Kernel):
    @property
    def b_bits(self) -> int: ...
    @property
    def a_levels(self) -> int: ...
    @property
    def b_levels(self) -> int: ...

class Segment:
    def __init__(
        self,
        filter: FilterKernel,
        metric: int,
        rows: _Array,
        first_id: int,
        margin_width: float,
        threads: int,
        /,
    ) -> None: ...
    def add_screen(self, projection: Projection, most_marked: float, threads: int, /) -> None: ...
    def set_ids(self, ids: _Array, /) -> None: ...
    def concentration(self) -> float: ...
    def share_met(
        self, projection: Projection | None, queries: _Array, limits: _Array, /
    ) -> float: ...
    @property
    def first_id(self) -> int: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def metric(self) -> int: ...
    @property
    def screen_columns(self) -> int: ...
    @property
    def filter(self) -> FilterKernel: ...
    @property
    def nbytes(self) -> int: ...

def fit_samples(columns: int, from_columns: int, /) -> int: ...

class Projection:
    def __init__(
        self, segment: Segment, columns: int, kernel: MatmulKernel, threads: int, /
    ) -> None: ...

class Pairwise:
    def __init__(self, filter: FilterKernel, metric: int, rows: _Array, /) -> None: ...
    def prepare(self, rows: _Array, prepared: _Array, terms: _Array, threads: int, /) -> None: ...
    def finish(
        self,
        x: _Array,
        x_terms: _Array,
        y: _Array,
        y_terms: _Array,
        closeness: float,
        products: _Array,
        threads: int,
        /,
    ) -> int: ...

class IdTable:
    def __init__(self, ids: _Array | None, first_id: int, capacity: int, /) -> None: ...
    @property
    def nbytes(self) -> int: ...

_Version = tuple[IdTable, int, int]  # with its rows and its removals

def find_ids(tables: Sequence[_Version], ids: _Array, numbers: _Array, /) -> int: ...
def remove_ids(tables: Sequence[_Version], ids: _Array, /) -> list[int]: ...
def clear_removed(table: _Version, mask: _Array, /) -> None: ...
def gather_rows(rows: _Array, picks: _Array, out: _Array, threads: int, /) -> None: ...
def filter_kernels() -> list[FilterKernel]: ...
def nearest(
    segments: Sequence[Segment],
    queries: _Array,
    values: _Array,
    ids: _Array,
    resume: bool,
    first_query_id: int,
    mask: _Array | None,
    threads: int,
    progress: _Progress,
    /,
) -> _Counts: ...
def self_join(
    segment: Segment,
    others: _Array | None,
    first_other_id: int,
    values: _Array,
    ids: _Array,
    finds_self: bool,
    threads: int,
    progress: _Progress,
    /,
) -> _Counts: ...
def nearest_directly(
    filter: FilterKernel,
    filters: bool,
    metric: int,
    rows: _Array,
    first_id: int,
    row_ids: _Array | None,
    queries: _Array,
    values: _Array,
    ids: _Array,
    resume: bool,
    first_query_id: int,
    mask: _Array | None,
    threads: int,
    progress: _Progress,
    /,
) -> _Counts: ...
def within(
    segments: Sequence[Segment],
    queries: _Array,
    first_query_id: int,
    radius: float,
    on_sum: bool,
    mask: _Array | None,
    threads: int,
    progress: _Progress,
    /,
) -> _Matches: ...
def pairs(
    segments: Sequence[Segment], radius: float, threads: int, progress: _Progress, /
) -> _Matches: ...
def dbscan(
    segment: Segment,
    eps: float,
    min_samples: int,
    weights: _Array | None,
    labels: _Array,
    core: _Array,
    counts: _Array | None,
    threads: int,
    progress: _Progress,
    /,
) -> _Counts: ...
def count_across(
    segment: Segment, others: _Array, eps: float, min_samples: int, counts: _Array, threads: int, /
) -> _Counts: ...
def link_across(
    segment: Segment, others: _Array, eps: float, groups: _Array, lowest: _Array, threads: int, /
) -> _Counts: ...
def single_linkage(
    segment: Segment,
    costs: _Array,
    neighbours: _Array,
    min_samples: int,
    alpha: float,
    merges: _Array,
    threads: int,
    progress: _Progress,
    /,
) -> _Counts: ...
def select_clusters(
    merges: _Array,
    min_cluster_size: int,
    max_cluster_size: int,
    leaves: bool,
    allow_single_cluster: bool,
    epsilon: float,
    labels: _Array,
    probabilities: _Array,
    /,
) -> None: ...

class CodedRows:
    def __init__(
        self, filter: FilterKernel, split: bool, rows: _Array, threads: int, /
    ) -> None: ...
    def choose_seeds(
        self, weights: _Array, draws: _Array, chosen: _Array, threads: int, progress: _Progress, /
    ) -> _Counts: ...
    def assign(
        self,
        centres: _Array,
        shifts: _Array,
        labels: _Array,
        bounds: _Array,
        threads: int,
        progress: _Progress,
        /,
    ) -> _Counts: ...

def measure_costs(
    filter: FilterKernel,
    rows: _Array,
    centres: _Array,
    labels: _Array,
    costs: _Array,
    threads: int,
    /,
) -> None: ...

class Means:
    def __init__(self, filter: FilterKernel, rows: _Array, weights: _Array, k: int, /) -> None: ...
    def update(self, labels: _Array, centres: _Array, masses: _Array, threads: int, /) -> None: ...

class KvCache:
    def shrink(self, positions: int, /) -> None: ...

class Sampling:
    def __init__(
        self,
        *,
        temperature: float,
        top_k: int,
        top_p: float,
        repetition_penalty: float,
        seed: int,
        end_tokens: Sequence[int],
        first_end: int,
    ) -> None: ...

class StepLog:
    products: float
    attention: float
    output: float
    other: float
    backend: str
    kernel: str
    reason: str

class Encoder:
    columns: int
    nbytes: int
    def __init__(
        self,
        *,
        words: NDArray[Any],
        positions: NDArray[Any],
        relative_bias: NDArray[Any] | None,
        padding: int,
        embedding_norm: tuple[NDArray[Any], NDArray[Any]],
        layers: list[dict[str, Any]],
        heads: int,
        activation: str,
        epsilon: float,
        pooling: list[str],
        may_round: bool,
        settings: Settings,
    ) -> None: ...
    def encode(
        self,
        tokens: NDArray[Any],
        lengths: NDArray[Any],
        unpooled: int,
        out: NDArray[Any],
        threads: int,
        log: StepLog | None,
    ) -> None: ...

# A cache, the tokens so far, the first of them to read, and how many of the last give logits.
_Feed = tuple[KvCache, NDArray[Any], int, int, Sampling | None]

class Decoder:
    vocabulary: int
    nbytes: int
    layers: int
    layer_bytes: int
    is_quantized: bool
    def __init__(
        self,
        *,
        embeddings: PackedWeight,
        layers: list[dict[str, Any]],
        final_norm: NDArray[Any],
        output: PackedWeight,
        heads: int,
        kv_heads: int,
        head_size: int,
        activation: str,
        epsilon: float,
        embedding_scale: float,
        query_scale: float,
        attention_cap: float,
        logit_cap: float,
        frequencies: NDArray[Any],
        sliding_frequencies: NDArray[Any] | None,
        may_round: bool,
        settings: Settings,
    ) -> None: ...
    def with_search(self, threads: int, /) -> Decoder: ...
    def with_draft_layer(self, layer: int, threads: int, /) -> Decoder: ...
    def new_cache(self) -> KvCache: ...
    def logits(self, feed: _Feed, out: NDArray[Any], threads: int, log: StepLog | None) -> None: ...
    def step(
        self, feeds: Sequence[_Feed], threads: int, log: StepLog | None
    ) -> list[tuple[int, float]]: ...
