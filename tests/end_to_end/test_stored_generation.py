"""Generation settings that come from a model's own files."""

import inspect
import re

import pytest
from models import FAMILIES, random_rows, write_model
from oracle import Oracle
from row_support import trainer_of, write_settings
from transformers import GenerationConfig

import partita

BART = FAMILIES["bart"] | {"bos_token_id": 17}
ROWS = random_rows([(9, 1), (4, 1)], BART)
APPLIED = """
    bad_words_ids begin_suppress_tokens bos_token_id decoder_start_token_id do_sample early_stopping
    encoder_no_repeat_ngram_size eos_token_id epsilon_cutoff eta_cutoff forced_bos_token_id forced_eos_token_id
    length_penalty max_length max_new_tokens max_time min_length min_new_tokens min_p no_repeat_ngram_size num_beams
    num_return_sequences pad_token_id penalty_alpha renormalize_logits repetition_penalty stop_strings suppress_tokens
    temperature top_k top_p typical_p"""
# They choose how the same tokens are computed, or what else is returned.
HARMLESS = """
    _commit_hash _from_model_config assistant_confidence_threshold assistant_early_exit assistant_lookbehind
    cache_config compile_config continuous_batching_config disable_compile low_memory max_cache_len
    max_matching_ngram_size num_assistant_tokens num_assistant_tokens_schedule output_attentions
    output_hidden_states output_logits output_scores prefill_chunk_size prompt_lookup_num_tokens
    return_dict_in_generate speculation_type target_lookbehind transformers_version use_cache use_mtp"""
SWITCHES = ("is_assistant", "remove_invalid_values", "token_healing")


def test_every_other_field_is_refused(tmp_path):
    write_model(tmp_path, BART)
    fields = set(re.findall(r'kwargs\.pop\("(\w+)"', inspect.getsource(GenerationConfig.__init__)))
    for field in sorted(fields - {*APPLIED.split(), *HARMLESS.split()}):
        value = "quantized" if field == "cache_implementation" else True if field in SWITCHES else 2
        write_settings(tmp_path / "generation_config.json", **{field: value})
        with pytest.raises(partita.InputError, match=f"generation_config.json: {field} is"):
            trainer_of(tmp_path).generate(ROWS)


@pytest.mark.parametrize(
    ("config", "stored"),
    [({}, {"bos_token_id": 17, "eos_token_id": 2}), ({"force_bos_token_to_be_generated": True}, None)],
    ids=["start", "forced"],
)
def test_the_first_tokens_follow_bos_token_id(tmp_path, config, stored):
    write_model(tmp_path, BART | config)
    if stored:
        write_settings(tmp_path / "generation_config.json", **stored)
    ours = trainer_of(tmp_path).generate(ROWS, max_new_tokens=6, num_beams=2)
    expected = [Oracle(tmp_path).search(row, max_new_tokens=6, num_beams=2)[0] for row in ROWS]
    assert [(row["token_ids"], pytest.approx(row["score"], rel=1e-4)) for row in ours] == expected
