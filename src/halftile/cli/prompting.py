"""The model of ``halftile generate``, and the way that a user's text becomes its prompt."""

import argparse

from halftile.io.errors import CommandError
from halftile.models import LanguageModel

Messages = list[dict[str, str]]


class Prompting:
    """Loads the model.

    Attributes
    ----------
    model : LanguageModel
    opening : list of dict or None
        The messages before the user's first, or None if a text is continued as it is.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        self.model = LanguageModel.load(
            args.model, dtype=args.dtype, quantize=args.quantize, revision=args.revision
        )
        if self.model.chat_template is None and args.system is not None:
            raise CommandError(f"--system needs a chat template, and {args.model} has none")
        system = [] if args.system is None else [{"role": "system", "content": args.system}]
        self.opening = None if args.raw or self.model.chat_template is None else system

    def prompt(self, text: str) -> str | Messages:
        return text if self.opening is None else [*self.opening, {"role": "user", "content": text}]
