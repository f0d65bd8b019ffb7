"""``halftile embed``: a file's texts as vectors, ready for the search commands."""

import argparse
import math
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from halftile.arrays import Array
from halftile.cli.search import inputs
from halftile.extras import import_extra
from halftile.io import outputs
from halftile.io.errors import CommandError, reporting_models
from halftile.io.messages import counted, progress_bar, say
from halftile.io.readers import parquet
from halftile.io.readers.texts import Texts, read_texts
from halftile.io.readers.vectors import Request
from halftile.io.writers import unused, write_npy
from halftile.models import Embedder
from halftile.system import require_memory

_GROUP_ROWS = 1 << 14


def run(args: argparse.Namespace) -> int:
    """Read, embed and save."""
    is_table = _check_output(args)
    request = Request(args.id_column, carry=args.carry, dialect=inputs.dialect_of(args))
    texts = read_texts(args.file, args.text_column, request)
    vectors = _embed(texts.texts, args)
    with outputs.replacing(args.output) as draft, draft.open("wb") as file:
        if is_table:
            _write_parquet(file, texts, vectors)
        else:
            write_npy(file, vectors)
    say(f"Wrote {args.output}: {counted(len(vectors), 'vector')} of {vectors.shape[1]:,} values")
    return 0


def _check_output(args: argparse.Namespace) -> bool:
    """Refuse an output that will not do, and return whether it is Parquet."""
    path, suffix = args.output, args.output.suffix.lower()
    if suffix in parquet.SUFFIXES:
        import_extra("pyarrow.parquet", "files", f"writing {path}")
    elif suffix != ".npy":
        raise CommandError(f"cannot tell what to write to {path}: end its name in .parquet or .npy")
    elif args.id_column is not None or args.carry:
        raise CommandError(
            f"{path} can hold only the vectors; to keep other columns, write .parquet"
        )
    outputs.check_writable(path, [args.file])
    return suffix in parquet.SUFFIXES


def _embed(texts: Sequence[str], args: argparse.Namespace) -> Array:
    with reporting_models():
        model = Embedder.load(
            args.model, dtype=args.dtype, quantize=args.quantize, revision=args.revision
        )
        parts = model._stream(
            texts, args.prompt, args.prompt_name, args.normalize, args.truncate_dim
        )
        shape = len(texts), args.truncate_dim or model.dimension
        require_memory(4 * math.prod(shape), counted(len(texts), "vector"), "split the file")
        vectors, done, cut = np.empty(shape, np.float32), 0, 0
        with progress_bar("embed") as advance:
            for part in parts:
                vectors[done : done + len(part.vectors)] = part.vectors
                done, cut = done + len(part.vectors), cut + part.cut
                advance(done / len(texts))
    if cut:
        say(f"Cut {counted(cut, 'text')} at the model's limit of {model.max_tokens:,} tokens")
    return vectors


def _write_parquet(file: BinaryIO, texts: Texts, vectors: Array) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    lists = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    table = pa.table(
        {**texts.columns, unused("embedding", set(texts.columns)): lists},
        metadata=texts.id_column and {parquet.ID_ENTRY: texts.id_column},
    )
    pq.write_table(
        table,
        file,
        _GROUP_ROWS,
        use_dictionary=False,
        write_statistics=False,  # They would hold several copies of a long text.
        write_page_checksum=True,
    )
