"""What ranks exchange may be larger than one MPI message."""

import numpy
import pytest
import torch
from models import GPT2, write_model
from script_support import needs_package, run_script
from support import zero3
from transformers import AutoModelForCausalLM

pytestmark = needs_package
QWENS_VOCABULARY = 151_936


def rows_of(lengths):
    return [[(7 * row + 31 * place) % 600 for place in range(length)] for row, length in enumerate(lengths)]


def test_logits_and_shards_in_several_messages(tmp_path):
    """A row's logits, and a rank's shard of the position table, each pass the 16 MiB of a message."""
    folder = write_model(tmp_path / "model", GPT2 | {"vocab_size": QWENS_VOCABULARY, "n_positions": 260_001})
    rows = rows_of([31, 3, 29, 58])
    body = """
        import numpy
        trainer = partita.Trainer(**given["keys"])
        numpy.save(f"logits-{trainer.rank}.npy", numpy.concatenate(trainer.logits(given["rows"])))
        answer(trainer, None)
    """
    keys = {"model_name_or_path": folder, "device": "cpu", "deepspeed": zero3(), "per_device_eval_batch_size": 1}
    run_script(tmp_path, body, {"keys": keys, "rows": rows}, ranks=3)
    model = AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        expected = torch.cat([model(torch.tensor([row])).logits[0] for row in rows])
    for rank in range(3):
        torch.testing.assert_close(
            torch.from_numpy(numpy.load(tmp_path / f"logits-{rank}.npy")), expected, atol=1e-4, rtol=1e-4
        )


@pytest.mark.slow
def test_logits_of_more_than_two_gibibytes(tmp_path):
    """Like those of 512 tokens on eight ranks, but on two, which need less memory."""
    length = 3600
    folder = write_model(tmp_path / "model", GPT2 | {"vocab_size": QWENS_VOCABULARY, "n_positions": length})
    rows = rows_of([length])
    body = """
        trainer = partita.Trainer(**given["keys"])
        answer(trainer, trainer.logits(given["rows"])[0][::400, -5:])
    """
    ours = run_script(tmp_path, body, {"keys": {"model_name_or_path": folder, "device": "cpu"}, "rows": rows}, ranks=2)
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder)
        expected = model(torch.tensor(rows), logits_to_keep=torch.arange(0, length, 400)).logits[0, :, -5:]
    torch.testing.assert_close(torch.tensor(ours), expected, atol=1e-4, rtol=1e-4)
