"""A user's logits processors and stopping criteria."""

import numpy
import pytest
import torch
import transformers
from models import FAMILIES, random_rows, write_model
from oracle import Oracle

import partita

LENGTHS = [(9, 1), (2, 1), (31, 1), (5, 1), (17, 1), (3, 1), (12, 1)]
FAVOURED = list(range(100, 400, 7))
STOPPERS = list(range(300, 380))


@pytest.fixture(scope="module", params=["bart", "llama"])
def family(request, tmp_path_factory):
    config = FAMILIES[request.param]
    folder = write_model(tmp_path_factory.mktemp(request.param), config)
    return folder, random_rows(LENGTHS, config), Oracle(folder)


@pytest.fixture
def trainer(family, device):
    return partita.Trainer(model_name_or_path=family[0], device=device, per_device_eval_batch_size=4, max_new_tokens=14)


class Favour(transformers.LogitsProcessor):
    """Depends on the whole sequence, and needs torch."""

    def __call__(self, input_ids, scores):
        bonus = torch.zeros_like(scores)
        bonus[:, FAVOURED] = (input_ids.sum(dim=1, keepdim=True) % 3).float()
        return scores + bonus


class StopAtSum(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **kwargs):
        return input_ids.sum(dim=1) % 7 == 0


def sequences_of(outputs):
    return [[(each["token_ids"], each.get("score")) for each in row.get("sequences", [row])] for row in outputs]


@pytest.mark.parametrize("search", [{}, {"num_beams": 3, "num_return_sequences": 2, "no_repeat_ngram_size": 2}])
@pytest.mark.parametrize(
    "kinds", [["logits_processor"], ["stopping_criteria"], ["logits_processor", "stopping_criteria"]]
)
def test_transformers_own_classes_give_its_results(family, trainer, device, search, kinds):
    _, rows, oracle = family
    both = {
        "logits_processor": transformers.LogitsProcessorList([Favour(), transformers.TemperatureLogitsWarper(0.8)]),
        "stopping_criteria": transformers.StoppingCriteriaList([StopAtSum()]),
    }
    steering = {kind: both[kind] for kind in kinds}
    outputs = trainer.generate(rows, **search, **steering)
    assert (trainer.report()["graphs"] > 0) == (device == "cuda")
    for ours, row in zip(sequences_of(outputs), rows, strict=True):
        theirs = oracle.search(row, max_new_tokens=14, **search, **steering)
        assert ours == [(tokens, score and pytest.approx(score, rel=1e-4)) for tokens, score in theirs]
    assert outputs != trainer.generate(rows, **search)
    assert any(row["finish_reason"] == "stop" for row in outputs) == ("stopping_criteria" in kinds)


@pytest.mark.parametrize(
    "search",
    [
        {"do_sample": True, "top_k": 5, "num_return_sequences": 3},
        {"do_sample": True, "top_p": 0.5, "renormalize_logits": True},
        {"penalty_alpha": 0.5, "top_k": 3},
    ],
)
def test_functions_on_arrays_act_where_the_keys_do(family, trainer, search):
    """A ban comes before sampling's cuts, and a stop is an end but for its name."""
    rows = family[1]

    def ban(input_ids, scores):
        scores[:, 14:300] = -numpy.inf

    steered = trainer.generate(
        rows, **search, logits_processor=ban, stopping_criteria=lambda input_ids, _: input_ids[0, -1] in STOPPERS
    )
    keyed = trainer.generate(
        rows, **search, suppress_tokens=list(range(14, 300)), eos_token_id=[*range(2, 14), *STOPPERS]
    )
    assert sequences_of(steered) == sequences_of(keyed)
    assert "stop" in {row["finish_reason"] for row in steered}


def test_each_row_is_told_its_index_and_stops_alone(family, trainer):
    _, rows, oracle = family
    calls = [0] * len(rows)

    def force(input_ids, scores, row):
        return numpy.where(numpy.arange(scores.shape[1]) == 100 + row, scores, -numpy.inf)

    def stop(input_ids, scores, row):
        calls[row] += 1
        prompt = [2] if oracle.has_encoder else rows[row]["input_ids"]
        assert input_ids.tolist() == [prompt + [100 + row] * calls[row]]
        return calls[row] == 1 + row

    outputs = trainer.generate(rows, min_new_tokens=12, logits_processor=[force], stopping_criteria=[stop])
    assert [row["token_ids"] for row in outputs] == [[100 + row] * (1 + row) for row in range(len(rows))]


@pytest.mark.parametrize(
    ("steering", "kind", "message"),
    [
        ({"logits_processor": lambda ids, scores: scores * numpy.nan}, RuntimeError, "NaN or .inf for the row"),
        ({"logits_processor": lambda ids, scores: scores[0]}, ValueError, "returned the shape"),
        ({"stopping_criteria": lambda ids, scores: ids > 0}, ValueError, "one truth value"),
        ({"stopping_criteria": lambda ids, scores: 1 / 0}, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_function_raises_and_spoils_nothing(family, trainer, steering, kind, message):
    _, rows, oracle = family
    with pytest.raises(kind, match=message):
        trainer.generate(rows, **steering)
    assert [row["token_ids"] for row in trainer.generate(rows)] == oracle.generate(rows, max_new_tokens=14)


def test_steering_cannot_use_the_model_and_needs_generation(family, trainer):
    rows = family[1]
    with pytest.raises(RuntimeError, match="in the middle of a batch"):
        trainer.generate(rows, stopping_criteria=lambda ids, scores: trainer.generate(rows))
    with pytest.raises(partita.InputError, match="set predict_with_generate"):
        trainer.evaluate(rows, logits_processor=Favour())
