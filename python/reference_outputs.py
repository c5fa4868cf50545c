"""Returns transformers' fp32 outputs of the named blocks, and its logits, end to end.

Standard input holds the folder, the names, and a pair of source and decoder inputs for each row.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers


def main() -> bytes:
    request = json.load(sys.stdin)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = Path(request["folder"])
    is_adapter = (folder / "adapter_config.json").exists() and not (folder / "config.json").exists()
    base = (
        json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"] if is_adapter else folder
    )
    config = transformers.AutoConfig.from_pretrained(base)
    has_encoder = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    # The SDPA path leaves out a cap on attention's scores, and some decoders' causal mask.
    is_eager = has_encoder or getattr(config, "attn_logit_softcapping", None)
    options = {"attn_implementation": "eager" if is_eager else None}
    if hasattr(config, "num_experts_per_tok"):
        options["experts_implementation"] = "eager"  # the grouped path takes only aligned widths
    model = kind.from_pretrained(request["folder"], dtype=torch.float32, **options).eval()
    # transformers 5 sets this for all of T5's relatives, and one then scales the input of a head that is not tied.
    model.config.tie_word_embeddings = config.get_config_dict(base)[0].get("tie_word_embeddings", True)

    outputs: dict[str, list[torch.Tensor]] = {name: [] for name in request["names"]}
    # A checkpoint's names may lack the base model's prefix.
    modules = dict(model.base_model.named_modules()) | dict(model.named_modules())
    for name in outputs.keys() - {"logits"}:

        def keep(module: Any, inputs: Any, output: Any, name: str = name) -> None:
            outputs[name].append((output[0] if isinstance(output, tuple) else output).clone())

        modules[name].register_forward_hook(keep)

    with torch.no_grad():
        for source, inputs in request["rows"]:
            ids = {"input_ids": source, "decoder_input_ids": inputs} if has_encoder else {"input_ids": inputs}
            if inputs:
                outputs["logits"].append(
                    model(**{key: torch.tensor([row]) for key, row in ids.items()}, use_cache=False).logits
                )
            elif has_encoder:
                model.get_encoder()(torch.tensor([source]))
    return b"".join(part.numpy().tobytes() for parts in outputs.values() for part in parts)
