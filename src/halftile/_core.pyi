# Generated from csrc/bindings by `make stubs`. Do not edit.
from collections.abc import Callable, Sequence as _Sequence
import enum
from typing import Annotated, Any, overload

import numpy
import numpy.typing
from numpy.typing import NDArray


def empty(shape: _Sequence[int], bfloat16: bool, /) -> numpy.typing.NDArray[Any]: ...

@overload
def bfloat16_bits(tensor: object, /) -> numpy.typing.NDArray[Any] | None: ...

@overload
def bfloat16_bits(tensor: object, /) -> numpy.typing.NDArray[Any] | None: ...

def cpu_features() -> list[str]: ...

def set_allowed_cpus(arg: int, /) -> None: ...

def set_caches(arg0: int, arg1: int, /) -> None: ...

class RehearsedLoop:
    @property
    def threads(self) -> int: ...

    @property
    def serial_seconds(self) -> float: ...

    @property
    def task_seconds(self) -> list[float]: ...

def rehearse(work: Callable) -> list[RehearsedLoop]: ...

class Precision(enum.Enum):
    strict = 0

    allow_bf16x6 = 1

    allow_bf16x3 = 2

    allow_bf16 = 3

    require_bf16 = 4

class Backend(enum.Enum):
    auto = 0

    native = 1

    brgemm = 2

    onednn = 3

class Tuning(enum.Enum):
    off = 0

    on = 1

    afresh = 2

    wide = 3

class Format(enum.Enum):
    float32 = 0

    bfloat16 = 1

    bfloat12 = 2

    int8 = 3

    int4 = 4

class Settings:
    def __init__(self, *, precision: Precision, backend: Backend, tuning: Tuning, max_isa: int) -> None: ...

class PackedWeight:
    @overload
    def __init__(self, weight: numpy.typing.NDArray[Any], format: Format, settings: Settings, threads: int) -> None: ...

    @overload
    def __init__(self, *, codes: numpy.typing.NDArray[Any], columns: int, scales: numpy.typing.NDArray[Any], settings: Settings, threads: int) -> None: ...

    @property
    def format(self) -> Format: ...

    @property
    def nbytes(self) -> int: ...

    def scales(self) -> list[float]: ...

    def unpack(self, out: numpy.typing.NDArray[Any], threads: int) -> None: ...

    def read(self, out: numpy.typing.NDArray[Any], threads: int) -> None: ...

ROTATION_BLOCK: int = ...

def lossless_bfloat16_format(rows: int, columns: int, settings: Settings) -> Format: ...

def few_rows(settings: Settings) -> int: ...

def convert(source: numpy.typing.NDArray[Any], target: numpy.typing.NDArray[Any], settings: Settings, threads: int) -> None: ...

def matmul_kernels() -> list[MatmulKernel]: ...

class MatmulKernel:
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

    @property
    def rate(self) -> float: ...

    @rate.setter
    def rate(self, arg: float, /) -> None: ...

    def peak(self, arg0: float, arg1: int, /) -> float: ...

    def memory_rate(self, nbytes: int, seconds: float, threads: int) -> float: ...

BACKENDS: tuple = ...

BACKEND_NOTES: dict = ...

ONEDNN_VERSION: str = ...

def onednn_cache_size() -> int: ...

class ProductKind(enum.Enum):
    layer = 0

    matmul = 1

    distances = 2

class Zones:
    @property
    def convert(self) -> float: ...

    @property
    def pack(self) -> float: ...

    @property
    def jit(self) -> float: ...

    @property
    def multiply(self) -> float: ...

    @property
    def finish(self) -> float: ...

class KernelChoice:
    @property
    def kernel(self) -> MatmulKernel: ...

    @property
    def name(self) -> str: ...

    @property
    def reason(self) -> str: ...

    @property
    def bf16_terms(self) -> int: ...

class Record:
    def __init__(self) -> None: ...

    @property
    def backend(self) -> str: ...

    @property
    def config(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def zones(self) -> Zones: ...

    @property
    def reason(self) -> str: ...

    @property
    def weight_bytes(self) -> int: ...

    @property
    def on_trial(self) -> bool: ...

def multiply(kind: ProductKind, a: object, b: object, up: object, bias: object, scale: object, activation: object, out: object, settings: Settings, thread_count: Callable[[], int], record: Record | None) -> Any: ...

def choose_float32_kernel(smallest_size: int, settings: Settings) -> KernelChoice: ...

def set_tuning_file(path: bytes) -> None: ...

RESTART_DEPTH: int = ...

def clear_plan_cache() -> None: ...

def plan_cache_size() -> int: ...

class Activation(enum.Enum):
    none = 0

    relu = 1

    gelu = 2

    gelu_tanh = 3

    silu = 4

    gelu_coarse = 5

class NormKind(enum.Enum):
    rms = 0

    layer = 1

class Positions(enum.Enum):
    none = 0

    rotary = 1

    relative_bias = 2

class Mask(enum.Enum):
    causal = 0

    bidirectional = 1

class KvSource(enum.Enum):
    own = 0

    keys_as_values = 1

    earlier_layer = 2

class FeedForward(enum.Enum):
    plain = 0

    gated = 1

class Int8Terms(enum.Enum):
    one = 0

    two_where_needed = 1

class LookupTable:
    def __init__(self, values: numpy.typing.NDArray[Any]) -> None: ...

class Linear:
    def __init__(self, weight: PackedWeight, bias: Annotated[NDArray[numpy.float32], dict(shape=(None,), order='C', writable=False)] | None) -> None: ...

class NormLayer:
    def __init__(self, kind: NormKind, epsilon: float, weight: Annotated[NDArray[numpy.float32], dict(shape=(None,), order='C', writable=False)], bias: Annotated[NDArray[numpy.float32], dict(shape=(None,), order='C', writable=False)] | None = ...) -> None: ...

class Rope:
    def __init__(self, frequencies: Annotated[NDArray[numpy.float32], dict(shape=(None,), order='C', writable=False)], scale: float = ..., long_frequencies: Annotated[NDArray[numpy.float32], dict(shape=(None,), order='C', writable=False)] | None = ..., original_context: int | None = ...) -> None: ...

class BlockNorms:
    def __init__(self, *, input: NormLayer | None, output: NormLayer | None, sum: NormLayer | None) -> None: ...

class AttentionBlock:
    def __init__(self, *, qkv: Linear, o: Linear, norms: BlockNorms, heads: int, kv_heads: int, head_size: int, query_scale: float, mask: Mask, window: int | None, soft_cap: float | None, positions: Positions, rope: Rope | None, relative_bias: LookupTable | None, kv_source: KvSource, kv_layer: int | None, q_norm: NormLayer | None, k_norm: NormLayer | None, v_norm: NormLayer | None) -> None: ...

class FeedForwardBlock:
    def __init__(self, *, kind: FeedForward, activation: Activation, gate: Linear | None, up: Linear, down: Linear, norms: BlockNorms) -> None: ...

class PerLayerBlock:
    def __init__(self, *, activation: Activation, gate: Linear, down: Linear, norms: BlockNorms) -> None: ...

class Layer:
    def __init__(self, *, attention: AttentionBlock, feed_forward: FeedForwardBlock, per_layer: PerLayerBlock | None, output_scale: float | None) -> None: ...

class PerLayerEmbeddings:
    def __init__(self, *, tokens: LookupTable, projection: Linear, norm: NormLayer) -> None: ...

class Embeddings:
    def __init__(self, *, tokens: LookupTable | PackedWeight, scale: float, positions: LookupTable | None, padding: int | None, token_types: LookupTable | None, norm: NormLayer | None, per_layer: PerLayerEmbeddings | None) -> None: ...

class Transformer:
    def __init__(self, *, embeddings: Embeddings, layers: _Sequence[Layer], final_norm: NormLayer | None, may_round: bool, int8_terms: Int8Terms, settings: Settings, float32_precision: Precision) -> None: ...

class StepLog:
    def __init__(self) -> None: ...

    @property
    def products(self) -> float: ...

    @property
    def attention(self) -> float: ...

    @property
    def output(self) -> float: ...

    @property
    def other(self) -> float: ...

    @property
    def backend(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def reason(self) -> str: ...

KV_BLOCK: int = ...

class KvCache:
    @property
    def blocks(self) -> list[int]: ...

    @property
    def block_bytes(self) -> int: ...

    @property
    def capacity(self) -> int: ...

    def prefix(self, positions: int) -> KvCache: ...

    def missing(self, first: int, end: int) -> int: ...

    def reserve(self, first: int, end: int) -> None: ...

class Sampling:
    def __init__(self, temperature: float, top_k: int, top_p: float, min_p: float, repetition_penalty: float, presence_penalty: float, frequency_penalty: float, logit_bias: _Sequence[tuple[int, float]], seed: int, prompt_length: int, min_new_tokens: int, end_tokens: _Sequence[int]) -> None: ...

class Pick:
    @property
    def token(self) -> int | None: ...

    @property
    def margin(self) -> float: ...

    @property
    def logprob(self) -> float: ...

    @property
    def top(self) -> list[tuple[int, float]]: ...

class Sequence:
    def __init__(self, cache: KvCache, tokens: Annotated[NDArray[numpy.int32], dict(shape=(None,), order='C', writable=False)], first: int, outputs: int, sampling: Sampling | None = ..., is_long: bool = ..., given: Annotated[NDArray[numpy.int32], dict(shape=(None,), order='C', writable=False)] | None = ..., masks: Annotated[NDArray[numpy.uint32], dict(shape=(None, None), order='C', writable=False)] | None = ..., top_logprobs: int | None = ...) -> None: ...

    @property
    def outputs(self) -> int: ...

class LmHead:
    def __init__(self, body: Transformer, output: PackedWeight, soft_cap: float | None) -> None: ...

    @property
    def vocabulary(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def layers(self) -> int: ...

    @property
    def layer_bytes(self) -> int: ...

    @property
    def is_quantized(self) -> bool: ...

    @property
    def original_context(self) -> int | None: ...

    def with_search(self, threads: int) -> LmHead: ...

    def with_draft_layer(self, layer: int, threads: int) -> LmHead: ...

    def new_cache(self) -> KvCache: ...

    def logits(self, sequence: Sequence, out: numpy.typing.NDArray[Any], threads: int, log: StepLog | None) -> None: ...

    def step(self, sequences: _Sequence[Sequence], threads: int, log: StepLog | None, poll: object | None = ...) -> list[Pick]: ...

class Pooling(enum.Enum):
    cls = 0

    max = 1

    mean = 2

    mean_sqrt_len_tokens = 3

    lasttoken = 4

class PoolingHead:
    def __init__(self, body: Transformer, pooling: _Sequence[Pooling]) -> None: ...

    @property
    def columns(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def encode(self, *, tokens: Annotated[NDArray[numpy.int32], dict(shape=(None,), order='C', writable=False)], lengths: Annotated[NDArray[numpy.int32], dict(shape=(None,), order='C', writable=False)], second_texts: Annotated[NDArray[numpy.int32], dict(shape=(None,), order='C', writable=False)] | None, unpooled: int, out: numpy.typing.NDArray[Any], threads: int, log: StepLog | None) -> None: ...

class BadValue(ValueError):
    pass

MAX_INTEGER_COLUMNS: int = ...

LARGEST_ANGLES: tuple = ...

MAX_SEGMENT_ROWS: int = ...

def filter_kernels() -> list[FilterKernel]: ...

class FilterKernel:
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

    @property
    def rate(self) -> float: ...

    @rate.setter
    def rate(self, arg: float, /) -> None: ...

    def peak(self, arg0: float, arg1: int, /) -> float: ...

    @property
    def b_bits(self) -> int: ...

    @property
    def a_levels(self) -> int: ...

    @property
    def b_levels(self) -> int: ...

class Metric(enum.IntEnum):
    euclidean = 0

    sqeuclidean = 1

    cosine = 2

    dot = 3

    haversine = 4

class SegmentLayout(enum.Enum):
    tree = 0

    flat = 1

class Counts:
    def __init__(self, *, pairs: int, hits: int, survivors: int) -> None: ...

    @property
    def pairs(self) -> int: ...

    @property
    def hits(self) -> int: ...

    @property
    def survivors(self) -> int: ...

    @property
    def repeated(self) -> int: ...

class Survey:
    def __init__(self, *, directions: float, close_share: float) -> None: ...

    @property
    def directions(self) -> float: ...

    @property
    def close_share(self) -> float: ...

class NearestRequest:
    def __init__(self, queries: numpy.typing.NDArray[Any], distances: numpy.typing.NDArray[Any], ids: numpy.typing.NDArray[Any], *, resume: bool = ..., first_query_id: int = ..., finds_self: bool = ..., mask: numpy.typing.NDArray[Any] | None = ..., caution: float = ...) -> None: ...

class Matches:
    @property
    def firsts(self) -> NDArray[numpy.int64]: ...

    @property
    def ids(self) -> NDArray[numpy.int64]: ...

    @property
    def distances(self) -> NDArray[numpy.float64]: ...

    @property
    def counts(self) -> Counts: ...

class Projection:
    def __init__(self, segment: Segment, columns: int, kernel: MatmulKernel, threads: int) -> None: ...

class Segment:
    def __init__(self, filter: FilterKernel, metric: Metric, rows: numpy.typing.NDArray[Any], *, first_id: int, layout: SegmentLayout, margin_width: float, copy_from: numpy.typing.NDArray[Any] | None, threads: int) -> None: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def first_id(self) -> int: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def is_flat(self) -> bool: ...

    @property
    def screen_columns(self) -> int: ...

    @property
    def filter(self) -> FilterKernel: ...

    def add_screen(self, projection: Projection, most_marked: float, threads: int) -> None: ...

    def set_ids(self, ids: numpy.typing.NDArray[Any]) -> None: ...

    def share_met(self, projection: Projection | None, queries: numpy.typing.NDArray[Any], limits: numpy.typing.NDArray[Any]) -> float: ...

def survey(filter: FilterKernel, metric: Metric, rows: numpy.typing.NDArray[Any], queries: numpy.typing.NDArray[Any]) -> Survey: ...

def fit_samples(columns: int, from_columns: int) -> int: ...

class Pairwise:
    def __init__(self, filter: FilterKernel, metric: Metric, rows: numpy.typing.NDArray[Any]) -> None: ...

    def prepare(self, rows: numpy.typing.NDArray[Any], prepared: numpy.typing.NDArray[Any], terms: numpy.typing.NDArray[Any], threads: int) -> None: ...

    def finish(self, x_rows: numpy.typing.NDArray[Any], x_terms: numpy.typing.NDArray[Any], y_rows: numpy.typing.NDArray[Any], y_terms: numpy.typing.NDArray[Any], closeness: float, products: numpy.typing.NDArray[Any], threads: int) -> int: ...

def nearest(segments: _Sequence[Segment], request: NearestRequest, *, threads: int, progress: object | None = ...) -> Counts: ...

def nearest_directly(filter: FilterKernel, metric: Metric, rows: numpy.typing.NDArray[Any], request: NearestRequest, *, first_id: int, ids: numpy.typing.NDArray[Any] | None = ..., filtered: bool = ..., threads: int, progress: object | None = ...) -> Counts: ...

def self_join(filter: FilterKernel, metric: Metric, request: NearestRequest, *, piece_rows: int, ids: numpy.typing.NDArray[Any] | None, margin_width: float, threads: int, progress: object | None = ...) -> Counts: ...

def within(segments: _Sequence[Segment], queries: numpy.typing.NDArray[Any], radius: float, *, first_query_id: int = ..., on_sum: bool = ..., mask: numpy.typing.NDArray[Any] | None = ..., threads: int, progress: object | None = ...) -> Matches: ...

def pairs(segments: _Sequence[Segment], radius: float, *, threads: int, progress: object | None = ...) -> Matches: ...

def dbscan(segment: Segment, eps: float, min_samples: int, *, labels: numpy.typing.NDArray[Any], core: numpy.typing.NDArray[Any], weights: numpy.typing.NDArray[Any] | None = ..., counts: numpy.typing.NDArray[Any] | None = ..., threads: int, progress: object | None = ...) -> Counts: ...

def count_across(segment: Segment, others: numpy.typing.NDArray[Any], eps: float, min_samples: int, counts: numpy.typing.NDArray[Any], threads: int) -> Counts: ...

def link_across(segment: Segment, others: numpy.typing.NDArray[Any], eps: float, groups: numpy.typing.NDArray[Any], lowest: numpy.typing.NDArray[Any], threads: int) -> Counts: ...

class IdTable:
    def __init__(self, ids: numpy.typing.NDArray[Any] | None, first_id: int, capacity: int) -> None: ...

    @property
    def nbytes(self) -> int: ...

class IdTableVersion:
    def __init__(self, table: IdTable, *, rows: int, tombstones: int) -> None: ...

    @property
    def table(self) -> IdTable: ...

    @property
    def rows(self) -> int: ...

    @property
    def tombstones(self) -> int: ...

    def clear_tombstones(self, present: numpy.typing.NDArray[Any]) -> None: ...

def find_ids(tables: _Sequence[IdTableVersion], ids: numpy.typing.NDArray[Any], numbers: numpy.typing.NDArray[Any]) -> int: ...

def remove_ids(tables: _Sequence[IdTableVersion], ids: numpy.typing.NDArray[Any]) -> list[IdTableVersion]: ...

def gather_rows(rows: numpy.typing.NDArray[Any], *, picks: numpy.typing.NDArray[Any], out: numpy.typing.NDArray[Any], places: numpy.typing.NDArray[Any], threads: int) -> None: ...

def single_linkage(segment: Segment, costs: numpy.typing.NDArray[Any], neighbors: numpy.typing.NDArray[Any], *, min_samples: int, alpha: float, merges: numpy.typing.NDArray[Any], threads: int, progress: object | None) -> Counts: ...

class SelectionMethod(enum.Enum):
    eom = 0

    leaf = 1

class Selection:
    def __init__(self, *, min_cluster_size: int, max_cluster_size: int, method: SelectionMethod, allow_single_cluster: bool, epsilon: float) -> None: ...

class CondensedTree:
    def __init__(self, merges: numpy.typing.NDArray[Any], selection: Selection) -> None: ...

    def label(self, rows: numpy.typing.NDArray[Any], distances: numpy.typing.NDArray[Any], labels: numpy.typing.NDArray[Any], probabilities: numpy.typing.NDArray[Any]) -> None: ...

class CodedRows:
    def __init__(self, filter: FilterKernel, split: bool, rows: numpy.typing.NDArray[Any], threads: int) -> None: ...

    def choose_seeds(self, weights: numpy.typing.NDArray[Any], draws: numpy.typing.NDArray[Any], chosen: numpy.typing.NDArray[Any], threads: int, progress: object | None) -> Counts: ...

    def assign(self, centres: numpy.typing.NDArray[Any], shifts: numpy.typing.NDArray[Any], labels: numpy.typing.NDArray[Any], bounds: numpy.typing.NDArray[Any], threads: int, progress: object | None) -> Counts: ...

def measure_costs(filter: FilterKernel, rows: numpy.typing.NDArray[Any], centres: numpy.typing.NDArray[Any], labels: numpy.typing.NDArray[Any], costs: numpy.typing.NDArray[Any], threads: int) -> None: ...

class Means:
    def __init__(self, filter: FilterKernel, rows: numpy.typing.NDArray[Any], weights: numpy.typing.NDArray[Any], k: int) -> None: ...

    def update(self, labels: numpy.typing.NDArray[Any], centres: numpy.typing.NDArray[Any], masses: numpy.typing.NDArray[Any], threads: int) -> None: ...

def set_openmp_runtime(arg: int, /) -> None: ...

def set_host_team(arg: int, /) -> None: ...

def plain_rows(x: object | None, weight: object | None, bias: object | None, axis: int) -> int: ...

class WeightFingerprint:
    def __init__(self, arg0: object, arg1: object, arg2: int | None, arg3: int, arg4: int, /) -> None: ...

    def has_same_sample(self) -> bool: ...

    def matches(self, weight: object | None) -> bool: ...

    def expire(self) -> None: ...
