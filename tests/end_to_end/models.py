"""Small configs for each family and layout, in transformers 4's spelling, and folders of random weights for them."""

import json
import random

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.pytorch_utils import Conv1D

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

TOKENS = {"vocab_size": 601, "bos_token_id": 0, "eos_token_id": list(range(2, 14))}
SIZES = TOKENS | {"hidden_size": 60, "num_attention_heads": 6, "num_hidden_layers": 2}
# Sizes that the tensor-core kernels take.
ALIGNED = {"hidden_size": 192, "num_attention_heads": 6}
BART = TOKENS | {
    "model_type": "bart",
    "d_model": 50,
    "encoder_attention_heads": 5,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 71,
    "decoder_ffn_dim": 83,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "max_position_embeddings": 310,
    "decoder_start_token_id": 2,
    "forced_eos_token_id": 2,
}
GPT2 = TOKENS | {"model_type": "gpt2", "n_embd": 50, "n_head": 5, "n_layer": 2, "n_positions": 310}
OPT = SIZES | {"model_type": "opt", "ffn_dim": 71, "max_position_embeddings": 310}
BLOOM = TOKENS | {"model_type": "bloom", "n_embed": 70, "n_head": 7, "n_layer": 2}
FALCON = SIZES | {"model_type": "falcon"}
LLAMA = SIZES | {"model_type": "llama", "intermediate_size": 71}
GROUPED = LLAMA | {"num_key_value_heads": 2}
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}

FAMILIES = {
    "t5": TINY | TOKENS,
    "bart": BART,
    "distilbart": BART
    | {
        "d_model": 128,
        "encoder_attention_heads": 2,
        "decoder_ffn_dim": 256,
        "decoder_layers": 1,
        "scale_embedding": True,
        "tie_word_embeddings": False,
    },
    "gpt2": GPT2,
    "gpt2-scaled": GPT2 | {"n_embd": 128, "n_head": 2, "n_inner": 72, "scale_attn_by_inverse_layer_idx": True},
    "gptj": GPT2 | {"model_type": "gptj", "n_embd": 96, "n_head": 3, "rotary_dim": 12},
    "opt": OPT,
    "opt-350m": OPT | ALIGNED | {"do_layer_norm_before": False, "word_embed_proj_dim": 40},
    "galactica": OPT | {"activation_function": "gelu", "enable_bias": False, "layer_norm_elementwise_affine": False},
    "bloom": BLOOM,
    "bloom-normed-residual": BLOOM | {"n_embed": 128, "n_head": 4, "apply_residual_connection_post_layernorm": True},
    "falcon-7b": FALCON,
    "falcon-40b": FALCON | ALIGNED | {"new_decoder_architecture": True, "num_kv_heads": 2},
    "falcon-11b": FALCON | {"new_decoder_architecture": True, "num_kv_heads": 3, "num_ln_in_parallel_attn": 1},
    "falcon-alibi": FALCON | {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True},
    "llama": LLAMA,
    "llama-linear": GROUPED
    | {"rope_scaling": {"type": "linear", "factor": 3.0}, "attention_bias": True, "mlp_bias": True},
    "llama-dynamic": LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 2.0}, "max_position_embeddings": 310},
    "llama3": GROUPED
    | ALIGNED
    | {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3"} | LLAMA3_ROPE, "tie_word_embeddings": True},
    "mistral": GROUPED | ALIGNED | {"model_type": "mistral", "sliding_window": 11, "head_dim": 16},
    "qwen2": GROUPED | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "qwen3": GROUPED
    | {
        "model_type": "qwen3",
        "head_dim": 24,
        "max_position_embeddings": 512,
        "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128},
    },
}


def model_class(config):
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def random_weights(keys, device):
    """Every branch matters to the result, which is not so with transformers' own initial values."""
    config = AutoConfig.for_model(**json.loads(json.dumps(keys)))
    with torch.device("meta"):
        model = model_class(config).from_config(config)
    shapes = {name: value.shape for name, value in model.named_parameters()}
    if keys["model_type"] == "t5" and not keys.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = shapes["shared.weight"]
    generator = torch.Generator(device).manual_seed(0)
    for name, shape in shapes.items():
        module = model.get_submodule(name.rpartition(".")[0])
        values = torch.randn(shape, generator=generator, device=device)
        if len(shape) == 1:
            values = values / 5 + (1 if name.endswith("weight") else 0)
        elif name.endswith(".q.weight"):
            values *= 2 * (shape[1] * keys["d_kv"]) ** -0.5
        elif not isinstance(module, torch.nn.Embedding):
            values *= shape[0 if isinstance(module, Conv1D) else 1] ** -0.5
        elif "relative_attention_bias" not in name:
            values /= 5
        yield name, values
    if keys["model_type"] == "bart":
        yield "final_logits_bias", torch.randn(1, keys["vocab_size"], generator=generator, device=device) / 5


def write_model(folder, config, dtype=torch.float32, files=1, device="cpu"):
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


def random_rows(lengths, config, seed=0):
    """`lengths` holds a (source, labels) pair for each row. Without an encoder, the labels are the source."""
    generator = random.Random(seed)

    def tokens(count):
        return [generator.randrange(config["vocab_size"]) for _ in range(count)]

    rows = [{"input_ids": tokens(source), "labels": tokens(labels)} for source, labels in lengths]
    return rows if config["model_type"] in ("t5", "bart") else [row | {"labels": row["input_ids"]} for row in rows]
