"""workloads.json, for transformers."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

WORKLOADS = json.loads(Path(__file__).with_suffix(".json").read_text())


def model_of(workload: dict[str, Any]) -> Any:
    return WORKLOADS.get(workload.get("model_of"), workload)["model"]


def build_model(workload: dict[str, Any], dtype: Any) -> Any:
    config = AutoConfig.for_model(**model_of(workload))
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    return kind.from_config(config, dtype=dtype)


def lengths_of(workload: dict[str, Any], key: str, rows: int) -> list[int]:
    """Rows take a list's lengths in turn."""
    lengths = workload[key] if isinstance(workload[key], list) else [workload[key]]
    return [lengths[row % len(lengths)] for row in range(rows)]
