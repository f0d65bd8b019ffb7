import json

import pytest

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
