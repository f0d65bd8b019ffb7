import csv
import io
import json
import shlex

import pytest
import safetensors.numpy

from halftile.cli import main


@pytest.fixture
def command(capsys):
    """Run a command that must succeed, and return what it printed."""

    def run(line, *args):
        status = main([*line.split(), *map(str, args)])
        printed = capsys.readouterr()
        assert status == 0, printed.out + printed.err
        return printed.out

    return run


@pytest.fixture
def bench(command, tmp_path):
    """Run one quick round of a benchmark, and return its output and its JSON document."""

    def run(line, *args):
        path = tmp_path / "results.json"
        output = command(f"bench {line}", *args, "--quick", "--rounds", 1, "--json", path)
        return output, json.loads(path.read_text())

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail before it starts work, and return its one line."""

    def run(line, *args):
        status = main([*line.split(), *map(str, args)])
        printed = capsys.readouterr()
        assert status == 1
        assert printed.out == ""
        assert len(printed.err.splitlines()) == 1
        return printed.err

    return run


@pytest.fixture
def figures(monkeypatch):
    """The figures that commands save. They are not rendered, which is most of their cost."""
    saved = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, *_, **__: saved.append(self)
    )
    return saved


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run commands in an empty folder. `cli(line)` must succeed, and `cli.error(line)` fail."""
    monkeypatch.chdir(tmp_path)

    class Commands:
        def __call__(self, line):
            status = main(shlex.split(line))
            self.out, self.err = capsys.readouterr()
            assert status == 0, self.err
            return self.out

        def table(self, line):
            """The printed CSV, as a list of cells for each title."""
            titles, *rows = csv.reader(io.StringIO(self(line), newline=""))
            return {title: [row[i] for row in rows] for i, title in enumerate(titles)}

        def rows(self, line):
            """The vectors that a command reads from a file, given with its options."""
            self(f"index build -o read.index {line}")
            return safetensors.numpy.load_file("read.index")["rows"]

        def error(self, line):
            status = main(shlex.split(line))
            self.out, self.err = capsys.readouterr()
            assert (status, self.out) == (1, ""), self.err
            message = self.err.splitlines()[-1]
            assert message.startswith("halftile: error: ")
            return message

    return Commands()
