"""The cells that each suite times."""

from collections.abc import Sequence
from dataclasses import dataclass

from halftile_bench.matmul.jobs import Linear, Product, Weights
from halftile_bench.matmul.models import GEMMAS, Layer
from halftile_bench.matmul.roofline import Roofline

Cell = tuple[str, Linear | Product]

_SQUARES = (64, 128, 256, 512, 1024, 2048, 4096)
_TOKENS = 512


@dataclass(frozen=True)
class Selection:
    """What the user asked to run.

    Attributes
    ----------
    models : sequence of str
        The models whose shapes are used.
    layers : sequence of Layer
        Their weight matrices, or those of a checkpoint.
    rows : sequence of int or None
        The values of M for layers, and the sides of squares. None leaves each its own.
    rotation : int
        The bytes of weights that a contender cycles through.
    quick : bool
        Whether to keep to small cells.
    roofline : Roofline
        The ceilings to hold the speeds against.
    """

    models: Sequence[str]
    layers: Sequence[Layer]
    rows: Sequence[int] | None
    rotation: int
    quick: bool
    roofline: Roofline

    def rows_of(self, layer: Layer) -> Sequence[int]:
        """Return the values of M at which a layer runs."""
        return self.rows or ((1, 16, 128) if self.quick else layer.rows)

    def sides(self, usual: Sequence[int]) -> Sequence[int]:
        """Return the sides of a suite's squares."""
        return self.rows or ((256,) if self.quick else usual)


@dataclass(frozen=True)
class Suite:
    """One table: its title, what it says about its cells, its peers and the cells."""

    title: str
    caption: str
    peers: tuple[str, ...]
    cells: Sequence[Cell]


def _packed(selection: Selection) -> Suite:
    cells = [
        (layer.name, Linear(m, Weights(layer.n, layer.k, selection.rotation, stored=layer.stored)))
        for layer in selection.layers
        for m in selection.rows_of(layer)
    ]
    caption = f"`linear`, cycling through {selection.rotation >> 20} MiB of weights."
    if any(layer.stored for layer in selection.layers):
        caption += " They are the checkpoint's own, in BF16, repeated where a shape has too few."
    elif any(layer.name.endswith("vocab") for layer in selection.layers):
        caption += " One model's vocabulary projection is run"
        caption += "." if selection.rows else ", at up to 32 rows."
    return Suite("Packed BF16 weights", caption, ("numpy", "torch", "onednn"), cells)


def _gated(selection: Selection) -> Suite:
    layers = [
        Layer(name, model.feed_forward, model.width)
        for name, model in GEMMAS.items()
        if name in selection.models
    ]
    cells = [
        (layer.name, Linear(m, Weights(layer.n, layer.k, selection.rotation, gated=True)))
        for layer in layers
        for m in selection.rows_of(layer)
    ]
    caption = "`gated_linear` with `gelu_tanh`. PyTorch makes two products, a GELU and a multiply."
    return Suite("Gated feed-forward", caption, ("numpy", "torch", "onednn"), cells)


def _squares(selection: Selection) -> Suite:
    cells = [("square", Product(n, n, n)) for n in selection.sides(_SQUARES)]
    return Suite("Unpacked BF16", "`matmul`, packing included.", ("numpy", "torch"), cells)


def _attention(selection: Selection) -> Suite:
    tokens = 64 if selection.quick else _TOKENS
    cells: dict[Product, str] = {}
    for name, model in GEMMAS.items():
        if name in selection.models:
            heads, size = (model.kv_heads, model.heads // model.kv_heads), model.head_size
            label = f"{model.heads}/{model.kv_heads} heads"
            cells[Product(tokens, tokens, size, heads=heads, transposed=True)] = f"Q·Kᵀ {label}"
            cells[Product(tokens, size, tokens, heads=heads)] = f"P·V {label}"
    caption = f"One BF16 `matmul` over all the query/key-value heads, at {tokens} tokens."
    peers = ("torch-f32", "numpy", "torch")
    return Suite("Attention", caption, peers, [(label, job) for job, label in cells.items()])


def _float32(selection: Selection) -> Suite:
    cells = [("square", Product(n, n, n, "float32")) for n in selection.sides(_SQUARES[2:])]
    return Suite("float32, strict", "`matmul` with no operand rounded.", ("numpy",), cells)


def _allow_bf16(selection: Selection) -> Suite:
    cells = [("square", Product(n, n, n, "float32", "allow_bf16")) for n in selection.sides([2048])]
    return Suite("float32, allow_bf16", "`matmul`, any conversion included.", ("numpy",), cells)


def _split(selection: Selection) -> Suite:
    cells = [
        (precision, Product(n, n, n, "float32", precision))
        for precision in ("allow_bf16x6", "allow_bf16x3")
        for n in selection.sides([1024])
    ]
    caption = "`matmul` of squares, the splitting included. Without AMX it runs as `strict`."
    return Suite("float32 as BF16 terms", caption, ("numpy",), cells)


def _call(selection: Selection) -> Suite:
    caption = "A `linear` so small that its time is the cost of calling."
    cells = [("cached", Linear(1, Weights(64, 64, rotation=0)))]
    return Suite("The cost of a call", caption, ("numpy", "torch", "onednn"), cells)


RACES = {
    "packed": _packed,
    "gated": _gated,
    "squares": _squares,
    "attention": _attention,
    "float32": _float32,
    "split": _split,
    "allow_bf16": _allow_bf16,
    "call": _call,
}
