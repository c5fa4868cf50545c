"""The documented LoRA job on a real chat model and real conversations, beside TRL and PEFT."""

import datasets
import pytest
import trl
import yaml
from peft import LoraConfig
from support import PARTITA, REPO, SHARED, SMOLLM, model_folder, read_rows, run, write_rows
from training_support import train
from transformers import AutoTokenizer

CONVERSATIONS = SHARED / "data" / "oasst-chat"
JOB = REPO / "configs" / "chat_lora.yaml"
# SmolLM2's template with the marks that TRL needs to find the assistant's turns. Partita finds them without.
MARKED_TURN = (
    "{{ '<|im_start|>assistant\\n' }}{% generation %}{{ message['content'] + '<|im_end|>\\n' }}{% endgeneration %}"
)
PLAIN_TURN = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"


def trls_loss(folder, model, rows, held_out):
    """After training, as the mean over all labels of the validation rows."""
    job = yaml.safe_load(JOB.read_text())
    tokenizer = AutoTokenizer.from_pretrained(model)
    assert PLAIN_TURN in tokenizer.chat_template
    either = "{% if message['role'] == 'assistant' %}" + MARKED_TURN + "{% else %}" + PLAIN_TURN + "{% endif %}"
    tokenizer.chat_template = tokenizer.chat_template.replace(PLAIN_TURN, either)
    keys = {key: job[key] for key in ("assistant_only_loss", "max_length", "bf16", "num_train_epochs", "save_strategy")}
    keys |= {"learning_rate": float(job["learning_rate"]), "use_cpu": True, "gradient_checkpointing": False}
    keys |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8}
    adapter = LoraConfig(
        r=job["lora_r"], lora_alpha=job["lora_alpha"], lora_dropout=0.05, target_modules=job["lora_target_modules"]
    )
    trainer = trl.SFTTrainer(
        str(model),
        trl.SFTConfig(folder, report_to="none", disable_tqdm=True, **keys),
        train_dataset=datasets.Dataset.from_list(rows),
        eval_dataset=datasets.Dataset.from_list(held_out),
        processing_class=tokenizer,
        peft_config=adapter,
    )

    trainer.train()
    tuned = trainer.model.eval().requires_grad_(False)
    batches = [trainer.data_collator([row]) for row in trainer.eval_dataset]
    counts = [(batch["labels"][0, 1:] != -100).sum().item() for batch in batches]
    sums = [trainer.compute_loss(tuned, each).item() * n for each, n in zip(batches, counts, strict=True) if n]
    return sum(sums) / sum(counts)


@pytest.mark.slow
@pytest.mark.skipif(not CONVERSATIONS.exists(), reason="the conversations are not at hand")
def test_smollm_learns_as_under_trl_and_then_answers(tmp_path):
    model = model_folder(SMOLLM)
    rows, held_out = read_rows(CONVERSATIONS / "train.jsonl")[::3], read_rows(CONVERSATIONS / "test.jsonl")
    files = {"train_file": write_rows(tmp_path / "rows.jsonl", rows), "validation_file": CONVERSATIONS / "test.jsonl"}
    keys = {"model_name_or_path": model, "num_ranks": 2, "device": "cpu", "eval_on_start": True}
    trained = train(tmp_path / "out", JOB, command="sft", **files, **keys)
    before, after = trained.logged("eval_loss")[0], trained.metrics["eval_loss"]
    chat = [PARTITA, "chat", "--model_name_or_path", trained.folder, "--device", "cpu", "--max_new_tokens", 200]
    answer = run(*chat, input="What is the capital of France?\n")
    theirs = trls_loss(tmp_path / "trl", model, rows, held_out)
    print(f"validation loss: {before:.4f} before, {after:.4f} after, {theirs:.4f} under TRL\n{answer.stdout}")
    assert after == pytest.approx(theirs, rel=0.01)
    assert after < 0.98 * before
    assert "Paris" in answer.stdout and "<|im_" not in answer.stdout
    assert len(AutoTokenizer.from_pretrained(model).encode(answer.stdout)) < 190
