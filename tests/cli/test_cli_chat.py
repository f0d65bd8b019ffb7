"""The chat of halftile generate, typed into a pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios

import pytest
from language_models import write_model

from halftile.models import LanguageModel

READY = b"\x1b[?2004h"  # The prompt asks the terminal to mark pastes, once it reads keys.
ENDED = b"\x1b[?2004l"


class Terminal:
    """`halftile generate` with its input and its messages on a terminal, and a pipe for answers."""

    def __init__(self, *args):
        self._ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (50, 100))
        self.process = subprocess.Popen(
            [sys.executable, "-m", "halftile", "generate", *map(str, args)],
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=theirs,
            env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "PYTHONUTF8": "1"},
        )
        os.close(theirs)
        self._unread = b""
        self._read_until(READY)

    def enter(self, keys):
        """Type, and return what is said between the end of the turn and the next prompt."""
        os.write(self._ours, keys.encode())
        self._read_until(ENDED)
        return self._read_until(READY).decode()

    def leave(self):
        """Press Ctrl-D, and return the answers."""
        os.write(self._ours, b"\x04")
        self._read_until(ENDED)
        answers = self.process.communicate(timeout=60)[0]
        assert self.process.returncode == 0
        return answers.decode()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def _read_until(self, mark):
        while mark not in self._unread:
            assert select.select([self._ours], [], [], 120)[0], self._unread
            self._unread += os.read(self._ours, 1 << 16)
        before, _, self._unread = self._unread.partition(mark)
        return before


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def terminal(folder):
    terminal = Terminal(folder, "-n", 12, "--system", "Shh")
    yield terminal
    terminal.close()


def answers(folder, *turns):
    """What one chat of these turns prints."""
    model, chat = LanguageModel.load(folder), [{"role": "system", "content": "Shh"}]
    for turn in turns:
        chat.append({"role": "user", "content": turn})
        chat.append({"role": "assistant", "content": model.generate(chat, max_new_tokens=12).text})
    return "".join(message["content"] + "\n" for message in chat[2::2])


def test_a_paste_is_one_turn_whether_or_not_the_terminal_marks_it(folder, terminal):
    terminal.enter("\x1b[200~one\rtwo\r\rthree\x1b[201~\r")
    terminal.enter("\r")
    terminal.enter("four\rfive\rsix\r")
    assert terminal.leave() == answers(folder, "one\ntwo\n\nthree", "four\nfive\nsix")


def test_a_turn_that_does_not_fit_is_refused_and_the_chat_goes_on(folder, terminal):
    terminal.enter("one\r")
    assert "context holds 700" in terminal.enter(f"\x1b[200~{'a' * 800}\x1b[201~\r")
    terminal.enter("two\r")
    terminal.enter("/new\r")
    terminal.enter("three\r")
    assert terminal.leave() == answers(folder, "one", "two") + answers(folder, "three")
