"""A chat on the terminal, with line editing, history and turns of several lines."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from halftile.cli.prompting import Messages
from halftile.io.messages import say
from halftile.models import CheckpointError

_RESTART = "/new"
# Most terminals mark a paste. On the others it shows only by its speed: nobody types the next
# character this many seconds after Enter.
_PASTE_PAUSE = 0.05


def chat(answer: Callable[[str | Messages], str], opening: Messages | None) -> None:
    """Take turns until the user ends the chat.

    Parameters
    ----------
    answer : callable
        Prints the answer to a prompt, and returns it.
    opening : list of dict or None
        The messages that come before the first turn. With None, each turn is continued as it is,
        and nothing is remembered.
    """
    say(f"Ctrl-C stops an answer, {_RESTART} forgets the turns so far, and Ctrl-D ends the chat.")
    history: Messages = []
    with closing(_turns()) as turns:
        for text in turns:
            if text.strip() == _RESTART:
                history = []
                continue
            asked = [*history, {"role": "user", "content": text}]
            try:
                if opening is None:
                    answer(text)
                else:
                    history = [*asked, {"role": "assistant", "content": answer(opening + asked)}]
            except KeyboardInterrupt:
                say("\nStopped. That turn is left out of the chat.")
            except CheckpointError:  # No other turn would fare better.
                raise
            except (MemoryError, ValueError) as error:
                remedy = f", and {_RESTART} makes room" if history else ""
                say(f"Refused: {error}. That turn is left out of the chat{remedy}.")


def _turns() -> Generator[str, None, None]:
    """What the user enters, but for blank turns. The prompt stays out of a redirected output."""
    keys = KeyBindings()
    keys.add("enter")(_end_turn_unless_pasting)
    with create_app_session(output=create_output(always_prefer_tty=True)):
        session: PromptSession[str] = PromptSession("> ", key_bindings=keys)
        while True:
            try:
                text = session.prompt()
            except EOFError:
                return
            if text.strip():
                yield text


def _end_turn_unless_pasting(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    buffer.insert_text("\n")
    entered = buffer.document

    async def end_turn() -> None:
        await asyncio.sleep(_PASTE_PAUSE)
        if buffer.document == entered:
            buffer.delete_before_cursor()
            buffer.validate_and_handle()

    event.app.create_background_task(end_turn())
