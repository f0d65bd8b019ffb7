"""``halftile generate --input``: an answer for each row of a file."""

import argparse
import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from halftile.cli.prompting import Prompting
from halftile.cli.row_tasks import Choosing, Task, Writing
from halftile.cli.search.inputs import dialect_of
from halftile.io.errors import CommandError
from halftile.io.journal import Journal, open_journal
from halftile.io.messages import counted, progress_bar, say
from halftile.io.readers.rows import Batch, open_rows
from halftile.io.row_template import RowTemplate
from halftile.io.row_writers import RowDestination
from halftile.models import LanguageModel

Question = tuple[str, int | None]
"""A row's prompt, with the row's number if equal prompts are to get answers of their own."""


def run(args: argparse.Namespace, options: dict[str, Any]) -> int:
    """Answer the rows that the journal lacks, and then write the output in one go."""
    if args.prompt is not None:
        raise CommandError("with --input, give the prompt as --template 'Label this: {text}'")
    if args.choices and (args.temperature or args.stop):
        raise CommandError("with --input, --choices are scored; leave out --temperature and --stop")
    template = RowTemplate("{text}" if args.template is None else args.template)
    task: Task = Choosing(args.choices, args.template_options) if args.choices else Writing(options)
    is_random = args.temperature > 0 and args.seed is None

    with open_rows(args.input, dialect_of(args), wanted=template.titles) as rows:
        places = {title: rows.place(title, "--template") for title in template.titles}
        destination = RowDestination(args.output, rows, added=dict(task.columns.values()))

        def questions(batch: Batch) -> Iterator[Question]:
            columns = zip(*map(batch.texts, places.values()), strict=True)
            for row, cells in enumerate(columns, batch.start):
                yield (
                    template.fill(dict(zip(places, cells, strict=True))),
                    row if is_random else None,
                )

        prompting = Prompting(args)
        task.check(prompting.model, prompting.prompt("a"))
        settings = [_fingerprint(prompting.model), prompting.opening, options]
        with open_journal(args.output, settings) as journal:
            every = (question for batch in rows.batches() for question in questions(batch))
            with progress_bar("generate") as show:
                _answer(every, task, prompting, journal, lambda done: show(done / len(rows)))
            failures, first = 0, ""
            with destination.writing() as write:
                for batch in rows.batches():
                    found = [journal.get(question) for question in questions(batch)]
                    if None in found:
                        raise CommandError(f"{args.input} has changed; run the command again")
                    write(batch, added=[[row.get(key) for row in found] for key in task.columns])
                    errors = [row["error"] for row in found if "error" in row]
                    failures, first = failures + len(errors), first or next(iter(errors), "")
    if failures:
        say(
            f"halftile: warning: the error column marks {counted(failures, 'row')} without a "
            f"whole answer. The first: {first}"
        )
    return 0


def _answer(
    questions: Iterator[Question],
    task: Task,
    prompting: Prompting,
    journal: Journal,
    show_count: Callable[[int], None],
) -> None:
    done = 0

    def count_one() -> None:
        nonlocal done
        done += 1
        show_count(done)

    def open_questions() -> Iterator[tuple[Question, Any]]:
        for question in questions:
            if journal.get(question) is None:
                yield question, prompting.prompt(question[0])
            else:
                count_one()

    try:
        with closing(task.answers(prompting.model, open_questions())) as answers:
            for question, cells in answers:
                journal.put(question, cells)
                count_one()
    except KeyboardInterrupt:
        if journal.path:
            say(f"\nThe answers so far are in {journal.path}, and the same command goes on.")
        raise


def _fingerprint(model: LanguageModel) -> list[str | None]:
    """Tells apart what a name cannot: another revision or precision, or a folder trained again."""
    logits = model.logits(model.tokenize("Which model is this?")[: model.context_length])
    return [hashlib.sha256(logits.tobytes()).hexdigest(), model.chat_template]
