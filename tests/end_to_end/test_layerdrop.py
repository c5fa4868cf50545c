"""Training that skips whole blocks, against torch with the same blocks skipped."""

from unittest.mock import patch

import pytest
import torch
from dropout_masks import random_bits
from models import FAMILIES, write_model
from oracle import Oracle
from support import slow, write_rows
from training_oracle import train_model
from training_support import RECIPE, split, train, training_rows

RATES = {"encoder_layerdrop": 0.3, "decoder_layerdrop": 0.5, "layerdrop": 0.4, "dropout": 0, "attention_dropout": 0}


@pytest.mark.parametrize("family", ["m2m-100", *slow("bart", "opt")])
def test_every_rank_skips_the_same_blocks(tmp_path, device, family):
    config = FAMILIES[family] | RATES
    model, rows = write_model(tmp_path / "model", config), training_rows(config)
    # torch's AdamW leaves a skipped block's moments alone. As under DeepSpeed, Partita's takes a gradient of zero.
    job = RECIPE | {"learning_rate": 0}
    theirs = Oracle(model).model.train()
    draws, all_draws = [], set()

    def draw_for(seed, step, _place):
        stream = ~random_bits(seed, step) % 2**64
        stacks = [0, 1] if theirs.config.is_encoder_decoder else [1]
        draws[:] = [
            (random_bits(random_bits(stream, stack), block) >> 40) / 2**24 for stack in stacks for block in (0, 1)
        ]
        all_draws.update(draws)

    with patch("torch.rand", lambda _shape: torch.tensor(draws.pop(0))):
        expected = train_model(theirs, rows, job, before_row=draw_for)
    assert min(all_draws) < 0.3 < 0.5 < max(all_draws)
    job |= {"model_name_or_path": model, "train_file": write_rows(tmp_path / "rows.jsonl", rows), "device": device}
    for ranks, accumulation in [(1, 1), (3, 2)]:
        keys = split(ranks, accumulation=accumulation, max_live_parameters=0)
        trained = train(tmp_path / str(ranks), **job, **keys, gradient_checkpointing=ranks > 1)
        assert trained.logged("loss") == pytest.approx(expected.losses, abs=1e-4)
        assert trained.logged("grad_norm") == pytest.approx(expected.norms, rel=1e-4)
