"""OpenAI's HTTP API over `halftile.models`, which ``halftile serve`` runs.

A request passes `connections`, which drops a client that stalls, and then `guard`, which decides
whether to take it and ends its work if its client leaves. `schemas` checks its body. The routes in
`chat` and `completions` hand it to a model's scheduler through `answers`, and those in `vectors`
join it with others through `batching`.
"""

from halftile.server.limits import Limits
from halftile.server.serving import Server, bind

__all__ = ["Limits", "Server", "bind"]
