"""Run under transformers 4: a folder, rows and settings on standard input, and each row's new tokens out."""

import json
import sys

import torch
import transformers

folder, rows, settings = json.load(sys.stdin)
assert transformers.__version__.startswith("4.")
has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
model = kind.from_pretrained(folder).eval()
results = []
for row in rows:
    ids = torch.tensor([row["input_ids"]])
    output = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
    results.append(output[0, 1 if has_encoder else ids.shape[1] :].tolist())
print(json.dumps(results))
