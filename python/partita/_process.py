"""What importing the package changes in the process."""

import os
import sys
import traceback
from types import TracebackType

from partita import _native


def prepare_process() -> None:
    # Hub downloads and data sets are read by a child process, which should see this one's packages.
    os.environ.setdefault("PARTITA_PYTHON", sys.executable)
    former_hook = sys.excepthook

    def end_all_ranks(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.stdout.flush()
        _native.end_other_ranks_too("".join(traceback.format_exception(kind, error, frames)).rstrip())
        former_hook(kind, error, frames)

    sys.excepthook = end_all_ranks
