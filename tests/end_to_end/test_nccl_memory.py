"""NCCL takes its buffers before a job is planned."""

import pytest
from script_support import SCRIPT_ENVIRONMENT, needs_package, script_command
from support import run
from training_support import split

pytestmark = [pytest.mark.gpu, needs_package]


@pytest.mark.parametrize("ranks", [2, 3])
def test_no_connection_is_made_once_memory_is_measured(tmp_path, tiny, tiny_training, ranks):
    """NCCL logs each connection of a channel, and takes its buffers then."""
    body = """
        def connections():
            return [line for line in Path(f"nccl-{os.getpid()}").read_text().splitlines() if " via " in line]
        trainer = partita.Trainer(**given)
        planned = connections()
        trainer.step()
        trainer.evaluate()
        partita.Trainer(**given).evaluate()
        assert planned and connections() == planned
        assert trainer.report()["exchanged_bytes"] > 0
    """
    keys = tiny.job | tiny_training[1] | split(ranks, max_live_parameters=60_000)
    keys |= {"num_ranks": None, "device": "cuda", "decode_strategy": "in_place", "output_dir": "out"}
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "nccl-%p"}
    result = run(*script_command(tmp_path, body, keys, ranks), cwd=tmp_path, env=SCRIPT_ENVIRONMENT | logging)
    assert result.returncode == 0, result.stderr
