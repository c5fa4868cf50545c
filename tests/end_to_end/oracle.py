"""What transformers makes of a model folder, and comparing with it. It sees each row alone."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest
import torch
from models import model_class
from support import BIN, MPIRUN, flags, run, write_rows
from transformers import AutoConfig

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass
class Expected:
    tokens: list
    loss: float


class Oracle:
    def __init__(self, folder, dtype=torch.float32, device="cpu"):
        self.device = device
        config = AutoConfig.from_pretrained(folder)
        self.has_encoder = config.is_encoder_decoder
        self.has_experts = hasattr(config, "num_experts_per_tok")
        # Its SDPA path leaves out Gemma 2's cap and UMT5's causal mask.
        options = {"attn_implementation": "eager"} if config.model_type in ("gemma2", "umt5") else {}
        options |= {"experts_implementation": "eager"} if self.has_experts else {}
        self.model = model_class(config).from_pretrained(folder, dtype=dtype, **options).to(device).eval()
        if config.model_type == "umt5":
            # transformers 5 forgets the flag, and so scales the input of a head that is not tied.
            self.model.config.tie_word_embeddings = json.loads(Path(folder, "config.json").read_text())[
                "tie_word_embeddings"
            ]

    @torch.no_grad()
    def forward(self, row):
        return self.model(**{key: self.batch_of(row[key]) for key in ("input_ids", "labels")}, use_cache=False)

    def logits(self, rows):
        """For each row, the logits that a label follows."""
        return [self.forward(row).logits[0, : None if self.has_encoder else -1].float().cpu() for row in rows]

    def loss(self, rows):
        counts = [sum(label != -100 for label in row["labels"][0 if self.has_encoder else 1 :]) for row in rows]
        total = sum(self.forward(row).loss.item() * count for row, count in zip(rows, counts, strict=True) if count)
        return total / sum(counts)

    def search(self, row, **settings):
        """Each returned sequence's new tokens, and its score if it is a beam."""
        config = self.model.config
        if config.model_type == "t5" and config.num_decoder_layers > config.num_layers:
            settings["use_cache"] = False  # its cache has one layer for each encoder layer
        ids = self.batch_of(row["input_ids"])
        output = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), return_dict_in_generate=True, output_scores=True, **settings
        )
        sequences = output.sequences[:, 1 if self.has_encoder else ids.shape[1] :].tolist()
        if "beam_indices" not in output:
            return [(tokens, None) for tokens in sequences]
        lengths = (output.beam_indices >= 0).sum(dim=1).tolist()
        return [(sequences[i][:length], output.sequences_scores[i].item()) for i, length in enumerate(lengths)]

    def generate(self, rows, **settings):
        return [self.search(row, **settings)[0][0] for row in rows]

    def evaluate(self, rows, **settings):
        return Expected(self.generate(rows, **settings), self.loss(rows))

    def batch_of(self, ids):
        return torch.tensor([ids], device=self.device)


def assert_matches(outputs, expected):
    assert outputs.tokens == expected.tokens
    assert abs(outputs.metrics["eval_loss"] - expected.loss) < 1e-4
    assert outputs.report["trace_invalidations"] == 0


def assert_same_search(outputs, expected):
    """`expected` holds Oracle.search's result for each row."""
    for row, sequences in zip(outputs.predictions, expected, strict=True):
        ours = row.get("sequences", [row])
        assert [each["token_ids"] for each in ours] == [tokens for tokens, _ in sequences]
        for each, (_, score) in zip(ours, sequences, strict=True):
            assert each.get("score") == (None if score is None else pytest.approx(score, rel=1e-4))
        assert row["token_ids"] == ours[0]["token_ids"]


def our_logits(folder, model, rows, ranks=1, **keys):
    """For each row, the logits from one pass; and those from decode steps, which leave out a prompt."""
    keys |= {
        "model_name_or_path": model,
        "validation_file": write_rows(folder / "probe.jsonl", rows),
        "output_dir": folder,
    }
    result = run(*([*MPIRUN, ranks] if ranks > 1 else []), BIN / "logits_probe", *flags(keys))
    assert result.returncode == 0, result.stderr
    return [
        [torch.from_numpy(numpy.fromfile(folder / f"{kind}.{i}", numpy.float32)) for i in range(len(rows))]
        for kind in ("whole", "stepwise")
    ]


def paired(ours, theirs):
    """Both as [positions, vocabulary], over the last positions of each row that `ours` has."""
    ours = [flat.view(-1, other.shape[1]) for flat, other in zip(ours, theirs, strict=True)]
    assert all(2 * len(mine) >= len(other) for mine, other in zip(ours, theirs, strict=True))
    return torch.cat(ours), torch.cat([other[-len(mine) :] for mine, other in zip(ours, theirs, strict=True)])


def check_fp32(folder, model, rows, exact, ranks=1, **keys):
    for logits in our_logits(folder, model, rows, ranks, **keys):
        ours, theirs = paired(logits, exact)
        worst = ((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max().item()
        print(f"fp32 error: {worst:.2e}")
        assert worst < 1e-4


def relative_error(logits, truth, has_experts):
    """Rounding sends a few tokens to another expert, in any runtime, so their tenth of the positions is left out."""
    errors = (logits - truth).norm(dim=1).sort().values
    return errors[: len(errors) * 9 // 10 if has_experts else None].norm() / truth.norm()


def check_16_bits(folder, model, rows, exact, name, device, **keys):
    oracle = Oracle(model, DTYPES[name], device)
    rounded = oracle.logits(rows)
    for logits in our_logits(folder, model, rows, device=device, **{name: True}, **keys):
        ours, truth = paired(logits, exact)
        theirs = paired(logits, rounded)[1]
        our_error, their_error = (relative_error(each, truth, oracle.has_experts) for each in (ours, theirs))
        print(f"{name} error: ours {our_error:.2e}, transformers' {their_error:.2e}")
        assert 1e-5 < our_error <= 1.5 * their_error
