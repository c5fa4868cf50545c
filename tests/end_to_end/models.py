"""Small configs for each family and layout, in transformers 4's spelling, and folders of random weights for them."""

import json
import random

import pytest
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

UNTIED_T5 = {key: value for key, value in (TINY | TOKENS).items() if key != "model_type"}
# From here on, a config keeps what is odd about the published one that it is named after.
MARIAN = BART | {"model_type": "marian", "activation_function": "swish", "scale_embedding": True}
MARIAN |= {"pad_token_id": 600, "decoder_start_token_id": 600}
M2M = BART | {"model_type": "m2m_100", "encoder_layerdrop": 0, "decoder_layerdrop": 0, "forced_eos_token_id": None}
GEMMA = GROUPED | {"sliding_window": 9, "query_pre_attn_scalar": 20, "head_dim": 24, "hidden_act": "gelu_pytorch_tanh"}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window_pattern": 2}
GEMMA3 |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "attn_logit_softcapping": None}
SIGLIP = {"hidden_size": 12, "intermediate_size": 7, "num_hidden_layers": 1, "num_attention_heads": 2}
SIGLIP |= {"image_size": 8, "patch_size": 4, "vision_use_head": False}
PHI = GROUPED | {"model_type": "phi3", "pad_token_id": 1}
LONG_ROPE = {"type": "longrope", "short_factor": [1 + i / 7 for i in range(12)], "long_factor": [9.0] * 12}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
NEOX = LLAMA | {"model_type": "gpt_neox", "rotary_emb_base": 5000}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}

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
    "mt5": UNTIED_T5 | {"model_type": "mt5"},
    "umt5": UNTIED_T5 | {"model_type": "umt5", "scalable_attention": True},
    "byt5": UNTIED_T5 | {"model_type": "t5", "num_layers": 2, "num_decoder_layers": 1},
    "marian": MARIAN | {"static_position_embeddings": True, "normalize_embedding": False},
    "marian-unshared": MARIAN
    | {"share_encoder_decoder_embeddings": False, "d_model": 55, "decoder_attention_heads": 5},
    "mbart": BART
    | {"model_type": "mbart", "scale_embedding": True, "add_final_layer_norm": True, "normalize_before": True},
    "nllb": M2M
    | {"d_model": 128, "encoder_attention_heads": 2, "activation_function": "gelu"}
    | {"tie_word_embeddings": False},
    "m2m-100": M2M,
    "pegasus": BART
    | {"model_type": "pegasus", "scale_embedding": True, "pad_token_id": 0, "decoder_start_token_id": 0},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "gemma2-256": GEMMA
    | {"model_type": "gemma2", "hidden_size": 64, "num_attention_heads": 4, "head_dim": 256}
    | {"query_pre_attn_scalar": 256, "attn_logit_softcapping": 3.0},
    "gemma3": GEMMA3 | {"head_dim": 32, "num_key_value_heads": 1},
    "gemma3-vision": TOKENS
    | {"model_type": "gemma3", "vision_config": SIGLIP, "mm_tokens_per_image": 4}
    | {"text_config": GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}},
    "phi3": PHI | {"sliding_window": 13, "num_key_value_heads": 6},
    "phi4-mini": PHI
    | ALIGNED
    | {"partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE, "tie_word_embeddings": True}
    | {"original_max_position_embeddings": 700, "max_position_embeddings": 2800, "sliding_window": 262144},
    "olmo2": GROUPED | {"model_type": "olmo2", "rope_theta": 5e5},
    "olmo3": GROUPED
    | ALIGNED
    | {"model_type": "olmo3", "num_hidden_layers": 4, "sliding_window": 10, "rope_theta": 5e5}
    | {"max_position_embeddings": 512, "rope_scaling": YARN | {"attention_factor": 1.2}},
    "smollm3": GROUPED | {"model_type": "smollm3", "no_rope_layers": [1, 0], "pad_token_id": 1, "rope_theta": 5e6},
    "granite": GROUPED
    | {"model_type": "granite", "tie_word_embeddings": True, "embedding_multiplier": 12.0}
    | {"attention_multiplier": 0.1, "residual_multiplier": 0.22, "logits_scaling": 8.0},
    "ministral": GROUPED
    | {"model_type": "ministral", "head_dim": 8, "sliding_window": 6}
    | {"layer_types": ["full_attention", "sliding_attention"]},
    "pythia": NEOX | ALIGNED | {"rotary_pct": 0.25},
    "redpajama": NEOX | {"rotary_pct": 1.0, "use_parallel_residual": False},
    "mixtral": EXPERTS | {"model_type": "mixtral", "num_local_experts": 5},
    "qwen2-moe": EXPERTS
    | {"model_type": "qwen2_moe", "num_experts": 7, "moe_intermediate_size": 13}
    | {"shared_expert_intermediate_size": 29, "num_hidden_layers": 3, "mlp_only_layers": [1], "sliding_window": 32768},
    "qwen3-moe": EXPERTS
    | ALIGNED
    | {"model_type": "qwen3_moe", "num_experts": 11, "moe_intermediate_size": 40}
    | {"num_experts_per_tok": 3, "norm_topk_prob": True, "head_dim": 16},
    "olmoe": EXPERTS | {"model_type": "olmoe", "num_experts": 4, "num_key_value_heads": 6, "clip_qkv": None},
    "gpt-oss": EXPERTS
    | {"model_type": "gpt_oss", "num_local_experts": 5, "hidden_size": 64, "intermediate_size": 32}
    | {"head_dim": 16, "sliding_window": 8, "rope_scaling": YARN | {"truncate": False}, "max_position_embeddings": 512},
}
# Between them, these have every kind of layer. The other layouts' tests are slow ones.
QUICK = {"t5", "umt5", "bart", "m2m-100", "gpt2", "opt-350m", "bloom", "falcon-40b", "llama3", "gemma2", "olmo2"}
QUICK |= {"qwen2-moe", "gpt-oss"}


def each_family(quick=QUICK):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in FAMILIES]


def without_jumps(config):
    """In 16 bits a token now and then goes to another expert, or a ReLU's input crosses 0. A few such jumps outweigh
    all rounding, and make a gradient's error a matter of luck."""
    count = config.get("num_experts") or config.get("num_local_experts")
    usual = getattr(AutoConfig.for_model(config["model_type"]), "activation_function", None)
    smooth = {"activation_function": "gelu"} if config.get("activation_function", usual) == "relu" else {}
    return config | smooth | ({"num_experts_per_tok": count} if count else {})


def has_encoder(config):
    return AutoConfig.for_model(config["model_type"]).is_encoder_decoder


def model_class(config):
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def random_weights(keys, device):
    """Every branch matters to the result, which is not so with transformers' own initial values."""
    config = AutoConfig.for_model(**json.loads(json.dumps(keys)))
    with torch.device("meta"):
        model = model_class(config).from_config(config)
    shapes = {name: value.shape for name, value in model.named_parameters()}
    if keys["model_type"].endswith("t5") and not keys.get("tie_word_embeddings", True):
        shapes["lm_head.weight"] = shapes["shared.weight"]
    if keys["model_type"] == "marian":
        shapes = {name: shape for name, shape in shapes.items() if "embed_positions" not in name}
    generator = torch.Generator(device).manual_seed(0)
    for name, shape in shapes.items():
        module = model.get_submodule(name.rpartition(".")[0])
        values = torch.randn(shape, generator=generator, device=device)
        if len(shape) == 3:
            # Large enough for gpt-oss's clamps to act.
            values *= (
                (4 if "gate_up" in name else 0.1) * shape[1] ** -0.5
                if keys["model_type"] == "gpt_oss"
                else shape[2] ** -0.5
            )
        elif len(shape) == 1:
            values = values / 5 + (1 if name.endswith("weight") and "gemma" not in keys["model_type"] else 0)
        elif name.endswith(".q.weight"):
            values *= 2 * (shape[1] * keys["d_kv"]) ** -0.5
        elif not isinstance(module, torch.nn.Embedding):
            values *= shape[0 if isinstance(module, Conv1D) else 1] ** -0.5
        elif "relative_attention_bias" not in name:
            values /= 5
        yield name, values
    if hasattr(model, "final_logits_bias"):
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
    return rows if has_encoder(config) else [row | {"labels": row["input_ids"]} for row in rows]
