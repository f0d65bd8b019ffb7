"""Write the vectors of a file's texts as they are made."""

from collections.abc import Callable
from typing import BinaryIO

from halftile.arrays import F32, Array
from halftile.io.readers import parquet
from halftile.io.readers.rows import DelimitedFile
from halftile.io.readers.texts import Texts
from halftile.io.readers.vectors import ModelRecord
from halftile.io.writers import unused, write_npy_header

Take = Callable[[int], Array]  # returns the vectors of so many further texts

_BLOCK_ROWS = 1024


def write_npy(file: BinaryIO, texts: Texts, width: int, take: Take) -> None:
    """Write only the vectors."""
    write_npy_header(file, F32, (len(texts), width))
    for start in range(0, len(texts), _BLOCK_ROWS):
        file.write(take(min(_BLOCK_ROWS, len(texts) - start)).data)


def write_parquet(file: BinaryIO, texts: Texts, width: int, take: Take, model: ModelRecord) -> None:
    """Write the names, the texts, the carried columns and the vectors."""
    import pyarrow as pa

    from halftile.io import arrow

    rows, choice = texts.rows, texts.choice
    places = list(dict.fromkeys(choice.labelled))
    titles = [choice.label(place) for place in places]
    # Lists become text, or the search commands could not tell them from the vectors.
    types = [pa.string() if kind.num_fields else kind for kind in arrow.column_types(rows, places)]
    names = None if choice.id_column is None else choice.label(choice.id_column)
    schema = pa.schema(zip(titles, types, strict=True), parquet.entries(names, model))
    schema = schema.append(
        pa.field(unused("embedding", set(titles)), pa.list_(pa.float32(), width))
    )

    # Statistics would hold several copies of a long text.
    with arrow.writing(file, schema, use_dictionary=False, write_statistics=False) as write:
        for batch in rows.batches(places):
            columns = [
                pa.array(texts.cells(batch, place), kind)
                if isinstance(rows, DelimitedFile)
                else arrow.column(rows, batch, place, kind)
                for place, kind in zip(places, types, strict=True)
            ]
            vectors = pa.FixedSizeListArray.from_arrays(take(len(batch)).reshape(-1), width)
            write(pa.table([*columns, vectors], schema=schema))
