"""``halftile generate``: a language model's answer to one prompt, or a chat with it."""

import argparse
import dataclasses
import io
import sys
import time
from typing import Any

from halftile.extras import import_extra
from halftile.io.errors import CommandError, reporting_models
from halftile.io.messages import counted, say
from halftile.io.readers.lines import read_standard_input
from halftile.io.tables import figure
from halftile.models import Generation, LanguageModel
from halftile.models.generation.options import Options


def run(args: argparse.Namespace) -> int:
    """Answer the prompt, or chat if there is none and standard input is a terminal."""
    options = {f.name: getattr(args, f.name) for f in dataclasses.fields(Options) if f.name in args}
    chatting = args.prompt is None and sys.stdin is not None and sys.stdin.isatty()
    prompt = read_standard_input() if args.prompt is None and not chatting else args.prompt
    if prompt == "":
        raise CommandError("the prompt is empty")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model can write what the locale cannot

    with reporting_models():
        Options(**options)  # before a download that may take minutes
        model = LanguageModel.load(
            args.model, dtype=args.dtype, quantize=args.quantize, revision=args.revision
        )
        raw = args.raw or model.chat_template is None
        if raw and args.system is not None:
            raise CommandError(f"--system needs a chat template, and {args.model} has none")
        messages = [] if args.system is None else [{"role": "system", "content": args.system}]
        if chatting:
            import_extra("prompt_toolkit", "models", "the chat")
            from halftile.cli.chat import chat

            chat(lambda turn: _answer(model, turn, options).text, None if raw else messages)
        else:
            asked = [*messages, {"role": "user", "content": prompt}]
            _answer(model, prompt if raw else asked, options)
    return 0


def _answer(model: LanguageModel, prompt: Any, options: dict[str, Any]) -> Generation:
    """Print the answer as it comes, and then its speed."""
    start, first = time.perf_counter(), None
    pieces = model.stream(prompt, **options)
    while True:
        try:
            print(next(pieces), end="", flush=True)
        except StopIteration as finished:
            result: Generation = finished.value
            break
        first = first or time.perf_counter()
    end, count = time.perf_counter(), len(result.tokens)
    print(flush=True)
    seconds = end - start if first is None or count == 1 else (end - first) * count / (count - 1)
    cut = ", cut off by the length limit" if result.finish_reason == "length" else ""
    say(
        f"{counted(count, 'token')}{cut}; the first after {figure((first or end) - start)} s, "
        f"then {figure(count / seconds)} tokens a second"
    )
    return result
