"""Runs the `main` of a script that the program embeds: python -c RUNNER SCRIPT [ARGUMENT]...

Standard output gets the bytes that it returns or, with exit status 1, the cause of its failure.
"""

import sys

# Python 3.10 ignores PYTHONSAFEPATH, and puts the working directory first.
sys.path[:] = filter(None, sys.path)

import atexit  # noqa: E402
import contextlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import re  # noqa: E402
import signal  # noqa: E402
import socket  # noqa: E402
from collections.abc import Callable  # noqa: E402
from typing import Any, NoReturn  # noqa: E402


def without_secrets(text: str) -> str:
    """A library may quote a token or a URL's password in any form, or only a part of it."""
    for name, value in os.environ.items():
        secrets = [value] if name.endswith(("TOKEN", "API_KEY", "PASSWORD")) else re.findall(r"://[^:@]*:(.*)@", value)
        for part in re.findall(r"\w{4,}", " ".join(secrets)):
            text = text.replace(part, "***")
    return text


def serve(answer: Callable[[Any], Any]) -> NoReturn:
    """For a script whose standard input is a socket: each line on it is a JSON request, and gets one line in answer."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # the job decides when it ends, and may first take a checkpoint
    # A user's code, or a program that it runs, must not read or write the socket.
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(ConnectionError):
        for line in channel.makefile("rb"):
            text = json.dumps(answer(json.loads(line)), ensure_ascii=False)
            sys.stderr.flush()
            channel.sendall(text.encode(errors="replace") + b"\n")
    os._exit(0)  # nobody is left to read a result


def run(script: str, *arguments: str) -> int:
    names: dict[str, Any] = {}
    try:
        with contextlib.redirect_stdout(sys.stderr):
            exec(script, names)
            result = names["main"](*arguments)
    except ModuleNotFoundError as error:
        print(f"{sys.executable} lacks {error.name}; install it, or set PARTITA_PYTHON to one that has it", end="")
        return 1
    except Exception as error:
        cause = without_secrets(" ".join(str(error).split()) or repr(error))
        sys.stdout.buffer.write(cause[:600].encode(errors="backslashreplace"))
        return 1
    sys.stdout.buffer.write(result)
    return 0


def main() -> NoReturn:
    status = 1

    # The process ends before the interpreter is torn down, since pyarrow's threads can abort or hang then
    # (apache/arrow#34314). The first exit handler runs last, so libraries still delete their temporary files.
    @atexit.register
    def leave() -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    status = run(*sys.argv[1:])
    sys.exit(status)


if __name__ == "__main__":
    main()
