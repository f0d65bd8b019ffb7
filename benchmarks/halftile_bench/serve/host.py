"""The server in a process of its own, which ends with the one that started it."""

import json
import os
import subprocess
import sys
import threading
from typing import Any

import halftile as ht


class Host:
    """Serves models under their own names, with halftile's present settings.

    Attributes
    ----------
    port : int
        On 127.0.0.1.
    """

    def __init__(self, *names: str, **loading: Any) -> None:
        program = f"import json, sys, {__name__} as host; host.serve(*json.loads(sys.argv[1]))"
        self._process = subprocess.Popen(
            [sys.executable, "-c", program, json.dumps([names, loading, ht.get_config()])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the server of {', '.join(names)} did not start")
        self.port = int(line)

    def close(self) -> None:
        self._process.communicate()


def serve(names: list[str], loading: dict[str, Any], settings: dict[str, Any]) -> None:
    """Serve until standard input ends. This runs in the child."""
    from halftile import models
    from halftile.server import Server, bind

    ht.set_config(**settings)
    loaded = {name: models.load(name, **loading) for name in names}
    for model in loaded.values():  # as in a server that has run for a while
        while isinstance(model, models.LanguageModel) and (
            model.scheduler.speculator.copies.make_next(settings["threads"])
        ):
            pass
    listener = bind("127.0.0.1", 0, [])
    threading.Thread(target=Server(loaded, listener).run, daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()
    os._exit(0)
