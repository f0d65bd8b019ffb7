"""``halftile generate``: a language model's answer to one prompt, or a chat with it."""

import argparse
import io
import sys
import time
from typing import Any

from halftile.cli import generate_rows
from halftile.cli.prompting import Prompting
from halftile.extras import import_extra
from halftile.io.errors import CommandError, reporting_models
from halftile.io.messages import counted, say
from halftile.io.readers.lines import read_standard_input
from halftile.io.tables import figure
from halftile.models import Generation, LanguageModel
from halftile.models.generation.options import Options

_OPTIONS = (
    *("max_new_tokens", "min_new_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "speculate"),
    *("choices", "schema", "regex", "template_options"),
)


def run(args: argparse.Namespace) -> int:
    """Answer a file's rows or a prompt, or chat if there is neither and input is a terminal."""
    options = {name: getattr(args, name) for name in _OPTIONS}
    with reporting_models():
        Options(**options)  # before a download that may take minutes
        if args.input is not None:
            return generate_rows.run(args, options)
        if args.template is not None or args.output is not None:
            raise CommandError("--template and -o are for the rows of a file, and need --input")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # a model can write what the locale cannot
        if args.prompt is None and sys.stdin is not None and sys.stdin.isatty():
            _chat(args, options)
        elif text := read_standard_input() if args.prompt is None else args.prompt:
            prompting = Prompting(args)
            _answer(prompting.model, prompting.prompt(text), options)
        else:
            raise CommandError("the prompt is empty")
    return 0


def _chat(args: argparse.Namespace, options: dict[str, Any]) -> None:
    import_extra("prompt_toolkit", "models", "the chat")
    from halftile.cli.chat import chat

    prompting = Prompting(args)
    chat(lambda prompt: _answer(prompting.model, prompt, options).text, prompting.opening)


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
