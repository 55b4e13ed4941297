"""Reading headers in other processes, since parsing holds the interpreter.

A standard pool cannot be stopped in the middle of a large zip, can hang if a process is killed, and outlives a
killed parent. Here each process has a pipe of its own, and either side's end is plain to the other.
"""

import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from subprocess import PIPE, Popen
from typing import IO

from lesionwise.errors import RunError
from lesionwise.imaging.files import File
from lesionwise.imaging.headers import Header, read_headers


def read_in_processes(files: list[File], count: int) -> Iterator[list[Header]]:
    """In the order of `files`."""
    try:
        with ExitStack() as stack:
            pipes: list[tuple[IO[bytes], IO[bytes]]] = []
            while len(pipes) < count:
                # In a session of its own, it has no Ctrl-C to print a traceback for.
                reader = Popen([sys.executable, "-P", "-m", __name__], stdin=PIPE, stdout=PIPE, start_new_session=True)
                stack.enter_context(reader)
                stack.callback(reader.kill)
                assert reader.stdin and reader.stdout
                pipes.append((reader.stdin, reader.stdout))
            for number, (requests, _) in enumerate(pipes):
                with requests:
                    pickle.dump(files[number::count], requests)
            for _, replies in islice(cycle(pipes), len(files)):
                yield pickle.load(replies)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise RunError("a process that reads headers died or could not start; memory may be short") from error


def _serve() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that it ends in silence once nobody is listening
    with suppress(EOFError, pickle.UnpicklingError):
        for file in pickle.load(sys.stdin.buffer):
            pickle.dump(read_headers(file), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
