"""What the server takes on. docs/server.md lists these for users."""

from dataclasses import dataclass

ANSWERS = 128  # of one request: its prompts times `n`
ALTERNATIVES = 20  # log-probabilities for each token
TEXTS = 2048  # to embed or to rank in one request
STOP_STRINGS, STOP_LENGTH = 16, 1000
BIASED_TOKENS = 1024
HEADER_BYTES = 1 << 16
UNREAD_TOKENS = 256  # after which a stream pauses until its client catches up


@dataclass(frozen=True)
class Limits:
    """The limits that depend on the deployment.

    Attributes
    ----------
    body : int
        The most bytes of a request's body.
    queue : int
        The most requests that run or wait. One for several answers counts once for each.
    patience : float
        The seconds that a client may take to send its headers, to send its body, or to read on.
    """

    body: int = 8_000_000
    queue: int = 256
    patience: float = 60.0
