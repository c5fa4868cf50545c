"""Adapters that PEFT has made, and what PEFT computes with them."""

import json

import torch
from dropout_masks import kept, random_bits
from oracle import Oracle
from peft import LoraConfig, PeftModel, get_peft_model

FIRST_SITE = 1 << 14


def write_adapter(folder, model, **fields):
    """With random values throughout, so that every one of its tensors matters."""
    torch.manual_seed(0)
    oracle = Oracle(model)
    fields = {"r": 6, "lora_alpha": 5, "target_modules": "all-linear", "init_lora_weights": False} | fields
    task = "SEQ_2_SEQ_LM" if oracle.has_encoder else "CAUSAL_LM"
    transposed = oracle.model.config.model_type == "gpt2"
    adapted = get_peft_model(oracle.model, LoraConfig(task_type=task, fan_in_fan_out=transposed, **fields))
    for name, values in adapted.named_parameters():
        if "modules_to_save" in name:
            values.data += torch.randn_like(values) / 20
        if "vision_tower" in name and "lora_B" in name:  # as training on text leaves it
            values.data.zero_()
    adapted.save_pretrained(folder)
    return folder


class PeftOracle(Oracle):
    def __init__(self, adapter, device="cpu", trains=False):
        super().__init__(adapter_config(adapter)["base_model_name_or_path"], device=device)
        self.model = PeftModel.from_pretrained(self.model, adapter, is_trainable=trains, torch_device=device)
        self.model.train(trains)


def adapter_config(folder):
    return json.loads((folder / "adapter_config.json").read_text())


def as_saved(tensors):
    """By the names that a file gives PEFT's parameters."""
    return {name.replace(".modules_to_save", "").replace(".default", ""): each for name, each in tensors.items()}


def drop_as_partita(model, checkpoint, rate):
    """Replaces LoRA's dropouts. Their masks are numbered in the order in which a checkpoint lists the modules. Returns
    what to call before each row."""
    runs = json.loads((checkpoint / "partita_checkpoint.json").read_text())["shards"][0]["runs"]
    names = dict.fromkeys(name.removesuffix(".lora_B.weight") for name, *_ in runs if ".lora_B." in name)
    row = []

    class Masked(torch.nn.Module):
        def __init__(self, site, stack):
            super().__init__()
            self.site, self.stack = site, stack

        def forward(self, values):
            stream = random_bits(row[-1], self.stack)
            mask = kept(stream, self.site, rate, 1, values.numel() // values.shape[-1], values.shape[-1])
            return values * mask.view(values.shape).to(values.device) / (1 - rate)

    for index, name in enumerate(names):
        ends = ("EncDecAttention.k", "EncDecAttention.v", "encoder_attn.k_proj", "encoder_attn.v_proj")
        reads_sources = ".encoder." in name or name.endswith(ends)
        model.get_submodule(name).lora_dropout["default"] = Masked(FIRST_SITE + index, 0 if reads_sources else 1)
    return lambda seed, step, place: row.append(random_bits(random_bits(seed, step), place))
