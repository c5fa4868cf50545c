"""Published BART, GPT-2, Llama and Pythia models on real text, against transformers and sacrebleu."""

import json
import math
from functools import cache

import pytest
import sacrebleu
import torch
from oracle import Oracle, assert_same_search
from support import (
    BART,
    DATA,
    DEMO_ROWS,
    GPT2,
    PARTITA,
    SMOLLM,
    T5,
    evaluate,
    generate,
    model_folder,
    needs_data,
    read_rows,
    run,
    slow,
    the_error,
    write_rows,
)
from transformers import AutoTokenizer

PYTHIA = "EleutherAI/pythia-70m"
PROMPTS = ["I enjoy walking with my cute dog", "The", "Q: Where is Zürich?\nA: In", "def fibonacci(n):"]


@cache
def tokenizer_of(name):
    return AutoTokenizer.from_pretrained(model_folder(name))


@cache
def oracle_of(name):
    # Pythia's logits are near 1,000, where transformers' own fp32 scores are off by most of the tolerance.
    return Oracle(model_folder(name), torch.float64 if name == PYTHIA else torch.float32)


def ids_of(name, text):
    return tokenizer_of(name)(text).input_ids


def job_of(name, **keys):
    return {"model_name_or_path": model_folder(name), "device": "cpu"} | keys


def check_texts(folder, name, texts, ranks, **settings):
    file = write_rows(folder / "rows.jsonl", [{"text": text} for text in texts])
    outputs = generate(folder, **job_of(name, test_file=file, num_ranks=ranks), **settings)
    extra = {"tokenizer": tokenizer_of(name)} if "stop_strings" in settings else {}
    expected = [oracle_of(name).search({"input_ids": ids_of(name, text)}, **settings, **extra) for text in texts]
    assert_same_search(outputs, expected)
    assert [row["prediction"] for row in outputs.predictions] == [
        tokenizer_of(name).decode(sequences[0][0], skip_special_tokens=True) for sequences in expected
    ]
    return outputs


@pytest.mark.slow
def test_bart_large_cnn_with_its_own_settings(tmp_path):
    outputs = check_texts(tmp_path, BART, [row["text"] for row in read_rows(DEMO_ROWS)[:4]], 2)
    assert all(len(tokens) >= 55 and tokens[0] == 0 for tokens in outputs.tokens)


def test_gpt2_with_beams(tmp_path):
    check_texts(tmp_path, GPT2, PROMPTS[:2], 1, num_beams=2, no_repeat_ngram_size=5, max_new_tokens=65)


@pytest.mark.parametrize("num_beams", [1, *slow(2)])
@pytest.mark.slow
def test_a_small_llama(tmp_path, num_beams):
    chat = "<|im_start|>user\nName a river in France.<|im_end|>\n<|im_start|>assistant\n"
    check_texts(tmp_path, SMOLLM, [chat, *PROMPTS[1:]], 3, num_beams=num_beams, max_new_tokens=24)


@pytest.mark.slow
@pytest.mark.parametrize("num_beams", [1, 2])
def test_pythia(tmp_path, monkeypatch, num_beams):
    # generate() takes even an fp64 model's softmax in fp32, where the sum over the vocabulary drifts.
    monkeypatch.setattr(
        torch.nn.functional, "log_softmax", lambda logits, dim: logits.double().log_softmax(dim).float()
    )
    check_texts(tmp_path, PYTHIA, PROMPTS, 3, num_beams=num_beams, max_new_tokens=24)


@pytest.mark.parametrize("num_beams", [1, 2])
@pytest.mark.parametrize("stops", [["m no", "\n\n", "Switz", "):\n"], *slow(["."])])
def test_stop_strings(tmp_path, stops, num_beams):
    outputs = check_texts(tmp_path, GPT2, PROMPTS, 1, stop_strings=stops, num_beams=num_beams, max_new_tokens=16)
    assert "stop" in [row["finish_reason"] for row in outputs.predictions]


def test_a_prompt_prints_its_continuation_and_writes_nothing(tmp_path):
    result = run(
        PARTITA, "generate", "--model_name_or_path", GPT2, "--prompt", PROMPTS[0], "--device", "cpu", cwd=tmp_path
    )
    (tokens,) = oracle_of(GPT2).generate([{"input_ids": ids_of(GPT2, PROMPTS[0])}])
    assert (result.stdout, result.stderr) == (tokenizer_of(GPT2).decode(tokens) + "\n", "")
    assert not list(tmp_path.iterdir())


def test_the_loss_of_text_alone_and_of_completions(tmp_path):
    texts = [row["summary"] for row in read_rows(DEMO_ROWS)[:5]]
    (tmp_path / "rows.txt").write_bytes(("\ufeff" + "\r\n\r\n".join(texts)).encode())
    outputs = evaluate(tmp_path, **job_of(GPT2, validation_file=tmp_path / "rows.txt", num_ranks=2))
    loss = oracle_of(GPT2).loss([dict.fromkeys(["input_ids", "labels"], ids_of(GPT2, text)) for text in texts])
    assert outputs.metrics["eval_loss"] == pytest.approx(loss, abs=1e-4)
    assert outputs.metrics["eval_perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)

    pairs = [("One, two, three,", " four"), ("Monday, Tuesday,", " Friday"), ("a b c d e f", " g")]
    rows = []
    for prompt, completion in pairs:
        start, end = ids_of(GPT2, prompt), [*ids_of(GPT2, completion), tokenizer_of(GPT2).eos_token_id]
        rows.append({"input_ids": start + end, "labels": [-100] * len(start) + end})
    file = write_rows(tmp_path / "rows.jsonl", [{"prompt": prompt, "completion": text} for prompt, text in pairs])
    keys = {"predict_with_generate": True, "max_new_tokens": 1, "metrics": ["exact_match", "last_word"]}
    outputs = evaluate(tmp_path, **job_of(GPT2, validation_file=file), **keys)
    assert outputs.metrics["eval_loss"] == pytest.approx(oracle_of(GPT2).loss(rows), abs=1e-4)
    assert outputs.tokens == oracle_of(GPT2).generate(
        [{"input_ids": ids_of(GPT2, text)} for text, _ in pairs], max_new_tokens=1
    )
    assert outputs.metrics["eval_exact_match"] == outputs.metrics["eval_last_word"] == pytest.approx(2 / 3)


def test_blocks_as_in_the_language_modelling_example(tmp_path):
    text = "\n\n".join(row["summary"] for row in read_rows(DEMO_ROWS)[:8]) + "\n"
    (tmp_path / "rows.txt").write_text(text)
    ids = [token for line in text.splitlines(keepends=True) for token in ids_of(GPT2, line)]
    blocks = [ids[first : first + 50] for first in range(0, len(ids) - 49, 50)]
    outputs = evaluate(tmp_path, **job_of(GPT2, validation_file=tmp_path / "rows.txt", block_size=50))
    assert outputs.metrics["eval_samples"] == len(blocks)
    loss = oracle_of(GPT2).loss([{"input_ids": block, "labels": block} for block in blocks])
    assert outputs.metrics["eval_loss"] == pytest.approx(loss, abs=1e-4)


def test_a_row_past_the_models_positions(tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", [{"text": "a"}, {"text": " word" * 1025}])
    message = the_error(
        run(PARTITA, "evaluate", "--model_name_or_path", model_folder(GPT2), "--validation_file", file), 2
    )
    assert all(word in message for word in ["line 2", "1025", "1024", "max_source_length"]), message


@needs_data
@pytest.mark.parametrize("count", [20, *slow(1000)])
def test_lambada(tmp_path, count):
    file = DATA / "lambada" / "test.jsonl"
    outputs = evaluate(
        tmp_path, **job_of(GPT2, validation_file=file, max_eval_samples=count, metrics="last_word", num_ranks=2)
    )
    right = 0
    for row in read_rows(file)[:count]:
        context, _, word = row["text"].rpartition(" ")
        target = ids_of(GPT2, " " + word)
        ids = ids_of(GPT2, context) + target
        (logits,) = oracle_of(GPT2).logits([{"input_ids": ids, "labels": ids}])
        right += logits[-len(target) :].argmax(1).tolist() == target
    print(f"LAMBADA: {right} of {count}")
    assert 0 < outputs.metrics["eval_last_word"] == right / count


def test_bleu_with_several_references_and_scoring_the_files_again(tmp_path):
    pairs = [
        ("The small house stands by the river.", ["Das kleine Haus steht am Fluss.", "Das Häuschen liegt am Fluss."]),
        ("A man is reading a book in the park.", ["Ein Herr liest im Park ein Buch.", "Ein Mann liest ein Buch."]),
    ]
    file = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": en, "de": de}} for en, de in pairs])
    keys = {"source_lang": "en", "target_lang": "de", "source_prefix": "translate English to German: "}
    outputs = generate(tmp_path, **job_of(T5, test_file=file), **keys, num_beams=2)
    texts = [row["prediction"] for row in outputs.predictions]
    bleu = sacrebleu.corpus_bleu(texts, list(zip(*[de for _, de in pairs], strict=True))).score
    assert 0 < outputs.metrics["predict_bleu"] == pytest.approx(bleu)
    assert [row["reference"] for row in outputs.predictions] == [de for _, de in pairs]

    again = json.loads(run(PARTITA, "score", "--predictions", tmp_path / "predictions.jsonl").stdout)
    for name in ("bleu", "rouge1", "rougeLsum"):
        assert again[f"eval_{name}"] == outputs.metrics[f"predict_{name}"]
