"""``halftile embed``: a file's texts as vectors, ready for the search commands."""

import argparse

from halftile.cli.embedding import Embedding
from halftile.cli.search import inputs
from halftile.extras import import_extra
from halftile.io import outputs, vector_writers
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.readers import parquet
from halftile.io.readers.texts import open_texts
from halftile.io.readers.vectors import Request


def run(args: argparse.Namespace) -> int:
    """Check the file, and then read, embed and write a batch at a time."""
    is_table = _check_output(args)
    request = Request(args.id_column, carry=args.carry, dialect=inputs.dialect_of(args))
    with open_texts(args.file, args.text_column, request) as texts:
        model = Embedding(args.model, args, args.long_texts)
        with (
            outputs.replacing(args.output) as draft,
            draft.open("wb") as file,
            model.running(texts, len(texts)) as take,
        ):
            if is_table:
                vector_writers.write_parquet(file, texts, model.width, take, model.record)
            else:
                vector_writers.write_npy(file, texts, model.width, take)
    say(f"Wrote {args.output}: {counted(len(texts), 'vector')} of {model.width:,} values")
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
