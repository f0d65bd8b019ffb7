"""What a benchmark is made of: jobs, and the libraries that contend for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata, util
from typing import Any, Protocol

Call = Callable[[], Any]
"""Does a job once and returns the answer. It is the only thing that is timed."""

Ways = dict[str, Call]
"""A library's ways to do one job, by the name of the setting. The likeliest winner comes first."""


class Job(Protocol):
    """A piece of work. It is pickled and sent to each contender's process."""

    @property
    def precision(self) -> str:
        """The precision that halftile is set to."""

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Compare the first call's answer with float64. `call` gives further answers."""


@dataclass(frozen=True)
class Contender:
    """A library in a benchmark.

    Attributes
    ----------
    name : str
        Its name on the command line and in the JSON file.
    label : str
        Its name in the tables.
    module : str
        The module that must be installed.
    package : str
        The package that provides the module.
    ways : mapping
        For each type of job that it can do, a function that prepares the calls.
    variables : mapping
        Environment variables for its process.
    """

    name: str
    label: str
    module: str
    package: str
    ways: Mapping[type, Callable[[Any], Ways]]
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_peer(self) -> bool:
        """Whether this is another library than halftile."""
        return self.name != "halftile"

    def is_installed(self) -> bool:
        """Look for the module without importing it."""
        return util.find_spec(self.module) is not None

    def version(self) -> str:
        """Return the installed version."""
        try:
            return metadata.version(self.package)
        except metadata.PackageNotFoundError:
            return "(unknown version)"


@dataclass(frozen=True)
class Entrant(Contender):
    """A contender in a benchmark where halftile enters in several forms, none of them a peer."""

    @property
    def is_peer(self) -> bool:
        return self.package != "halftile"
