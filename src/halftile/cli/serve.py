"""``halftile serve``: OpenAI's HTTP API for language models, embedders and rerankers."""

import argparse
import logging
import os
import signal

from halftile import models
from halftile.extras import import_extra
from halftile.io.errors import CommandError, reporting_models
from halftile.io.messages import say


def run(args: argparse.Namespace) -> int:
    """Serve until the process is told to stop."""
    for package in ("fastapi", "httptools", "prometheus_client", "uvicorn"):
        import_extra(package, "server", "halftile serve")
    from halftile.server import Limits, Server, bind

    keys = args.api_key or os.environ.get("HALFTILE_API_KEY", "").split()
    loading = {name: getattr(args, name) for name in ("dtype", "quantize", "revision", "kv_cache")}
    limits = Limits(args.max_body or Limits.body, args.max_queue or Limits.queue)
    with reporting_models():
        try:
            listener = bind(args.host, args.port, keys)  # before a download that may take minutes
        except OSError as error:
            where = f"{args.host}, port {args.port}"
            raise CommandError(f"cannot listen on {where}: {error.strerror}") from error
        with listener:
            loaded = {name: models.load(name, **loading) for name in dict.fromkeys(args.models)}
            server = Server(loaded, listener, keys, limits)
            logging.basicConfig(format="%(asctime)s %(message)s")
            logging.getLogger("halftile.server").setLevel(logging.INFO)
            # uvicorn handles the signal while it runs, and raises it again once it has finished.
            signal.signal(signal.SIGTERM, lambda *_: server.stop())
            say(f"Serving {', '.join(loaded)} at {server.url}/v1")
            server.run()
    return 0
