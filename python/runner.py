"""Runs the `main` of a script that the program embeds: python -c RUNNER SCRIPT [ARGUMENT]...

Standard output gets the bytes that it returns or, with exit status 1, the cause of its failure.
"""

import contextlib
import sys
from typing import Any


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
        print(" ".join(str(error).split())[:600] or repr(error), end="")
        return 1
    sys.stdout.buffer.write(result)
    return 0


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))
