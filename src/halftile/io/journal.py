"""The results of a long command so far, kept beside its output so that it can be resumed."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from halftile.io.errors import CommandError
from halftile.io.outputs import is_stream


class Journal:
    """A store of JSON values, each under a digest of all that it depends on.

    So a run with other settings, or on an input that has been edited, finds only what still holds.
    """

    def __init__(self, database: sqlite3.Connection, path: Path | None, settings: Any) -> None:
        self.path, self._database, self._settings = path, database, _digest(b"", settings)

    def get(self, question: Any) -> Any:
        """Return what was kept for a question, or None."""
        key = _digest(self._settings, question)
        row = self._database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def put(self, question: Any, value: Any) -> None:
        """Keep a value. From here on it survives the death of this process."""
        entry = [_digest(self._settings, question), json.dumps(value)]
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", entry)


@contextmanager
def open_journal(output: Path | None, settings: Any) -> Iterator[Journal]:
    """Yield the journal of an output file, and delete it if the block ends well.

    Output that goes to a pipe or a terminal gets a temporary one.
    """
    path = None if output is None or is_stream(output) else Path(f"{output}.progress").absolute()
    try:
        with closing(sqlite3.connect(path or "", timeout=0, isolation_level=None)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value TEXT);"
            )
            yield Journal(database, path, settings)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise CommandError(f"another command is at work on {output}") from error
        raise CommandError(f"cannot keep the progress in {path or 'a file'}: {error}") from error
    if path:
        path.unlink(missing_ok=True)


def _digest(prefix: bytes, value: Any) -> bytes:
    return hashlib.sha256(prefix + json.dumps(value).encode()).digest()
