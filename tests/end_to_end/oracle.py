"""Random T5 folders, and what transformers makes of them. It sees each row alone."""

import json
import random
from dataclasses import dataclass

import torch
from safetensors.torch import save_file
from transformers import T5Config, T5ForConditionalGeneration

# No size divides by 2, 3 and 8 alike, and the vocabulary spans several units.
TINY = {
    "model_type": "t5",
    "vocab_size": 1003,
    "d_model": 44,
    "d_kv": 10,
    "num_heads": 5,
    "d_ff": 71,
    "num_layers": 3,
    "num_decoder_layers": 3,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "relative_attention_num_buckets": 16,
    "relative_attention_max_distance": 24,
    "decoder_start_token_id": 0,
    "pad_token_id": 0,
    # Enough of them that rows end at many lengths.
    "eos_token_id": list(range(1, 60)),
}


def random_weights(config, device):
    """Every branch matters to the result, which is not so with transformers' own initial values."""
    with torch.device("meta"):
        shapes = {
            name: value.shape for name, value in T5ForConditionalGeneration(T5Config(**config)).named_parameters()
        }
    if not config.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = shapes["shared.weight"]
    generator = torch.Generator(device).manual_seed(0)
    for name, shape in shapes.items():
        values = torch.randn(shape, generator=generator, device=device)
        if len(shape) == 1:
            values = 1 + values / 5
        elif name == "shared.weight":
            values /= 5
        elif name.endswith(".q.weight"):
            values *= 2 * (shape[1] * config["d_kv"]) ** -0.5
        elif "relative_attention_bias" not in name:
            values *= shape[1] ** -0.5
        yield name, values


def write_t5(folder, config, dtype=torch.float32, files=1, device="cpu"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: values.to(dtype).cpu() for name, values in random_weights(config, device)}
    names = (
        [f"model-{n + 1:05}-of-{files:05}.safetensors" for n in range(files)] if files > 1 else ["model.safetensors"]
    )
    places = {tensor: names[index % files] for index, tensor in enumerate(weights)}
    for file in names:
        part = {tensor: values for tensor, values in weights.items() if places[tensor] == file}
        save_file(part, folder / file, metadata={"format": "pt"})
    if files > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def random_rows(lengths, vocabulary, seed=0):
    """`lengths` holds a (source, labels) pair for each row."""
    generator = random.Random(seed)

    def tokens(count):
        return [generator.randrange(vocabulary) for _ in range(count)]

    return [{"input_ids": tokens(source), "labels": tokens(labels)} for source, labels in lengths]


@dataclass
class Expected:
    tokens: list
    loss: float


class Oracle:
    def __init__(self, folder, dtype=torch.float32, device="cpu"):
        self.device = device
        self.model = T5ForConditionalGeneration.from_pretrained(folder, dtype=dtype).to(device).eval()

    @torch.no_grad()
    def forward(self, row):
        return self.model(**{key: self.batch_of(row[key]) for key in ("input_ids", "labels")}, use_cache=False)

    def logits(self, rows):
        return torch.cat([self.forward(row).logits[0].float().cpu() for row in rows])

    def loss(self, rows):
        counts = [sum(label != -100 for label in row["labels"]) for row in rows]
        total = sum(self.forward(row).loss.item() * count for row, count in zip(rows, counts, strict=True) if count)
        return total / sum(counts)

    def generate(self, rows, **settings):
        # Its cache has one layer for each encoder layer.
        settings["use_cache"] = self.model.config.num_decoder_layers <= self.model.config.num_layers
        sources = [self.batch_of(row["input_ids"]) for row in rows]
        return [
            self.model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, 1:].tolist() for ids in sources
        ]

    def evaluate(self, rows, **settings):
        return Expected(self.generate(rows, **settings), self.loss(rows))

    def batch_of(self, ids):
        return torch.tensor([ids], device=self.device)


def assert_matches(outputs, expected):
    assert outputs.tokens == expected.tokens
    assert abs(outputs.metrics["eval_loss"] - expected.loss) < 1e-4
    assert outputs.report["trace_invalidations"] == 0
