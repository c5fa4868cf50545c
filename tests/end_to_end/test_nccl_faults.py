"""Faults of NCCL's own links, while every rank lives and MPI still works."""

import re

import pytest
from fault_support import TIMEOUTS, Job
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import the_error, zero3

pytestmark = [pytest.mark.gpu, needs_package]

# Ranks that share a GPU talk through sockets. NCCL's are those that a rank opens after MPI has started.
SCRIPT = """
    import itertools, socket
    from contextlib import suppress

    def connections():
        for number in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError), socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM) as link:
                if isinstance(link.getpeername(), tuple):
                    yield number

    def close(number):
        socket.fromfd(number, socket.AF_INET, socket.SOCK_STREAM).shutdown(socket.SHUT_RDWR)

    def silence(number):
        os.dup(number)
        os.dup2([end.detach() for end in socket.socketpair()][0], number)

    def strike(ids, scores):
        if trainer.rank == 1 and next(calls) == 3:
            for number in set(connections()) - of_mpi:
                with suppress(OSError):  # NCCL closes some of them in answer
                    fault(number)
        return scores

    fault, calls = globals()[given.pop("fault")], itertools.count()
    partita.Trainer(**given | {"device": "cpu"})
    of_mpi = set(connections())
    trainer = partita.Trainer(**given)
    trainer.evaluate(logits_processor=[strike])
"""
# A closed link needs no time-out, so it keeps the default of half an hour.
FAULTS = {
    "close": (None, r"rank \d: NCCL failed"),
    "silence": (TIMEOUTS["cuda"], r"every rank is stuck, and rank \d has waited \d+ s"),
}
ONE_GPU = SCRIPT_ENVIRONMENT | {
    "CUDA_VISIBLE_DEVICES": SCRIPT_ENVIRONMENT.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
}


@pytest.mark.parametrize(
    ("strategy", "collective"), [("gather", "all-gather"), ("in_place", "exchange of activations")]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_link_that_fails_ends_the_job(tmp_path, tiny, strategy, collective, fault):
    timeout, words = FAULTS[fault]
    keys = tiny.job | {"deepspeed": zero3(max_live_parameters=60_000), "decode_strategy": strategy, "device": "cuda"}
    keys |= {"fault": fault, "ddp_timeout": timeout}
    with Job(tmp_path, *script_command(tmp_path, SCRIPT, keys, 2), environment=ONE_GPU) as job:
        message = the_error(job.finish(), 1)
    assert re.search(rf"{words} in the {collective} of \w", message), message
    assert job.leftovers() == []
