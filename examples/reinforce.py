"""REINFORCE: teaches a chat model to answer briefly. Run it with python, or with `partita launch`."""

import statistics

import partita

QUESTIONS = ["Is a ferry a boat?", "What colour is the sea?", "Name one fish.", "Is the sea salty?"]

trainer = partita.Trainer("HuggingFaceTB/SmolLM2-135M-Instruct", use_peft=True, disable_dropout=True)
prompts = [trainer.encode(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n") for text in QUESTIONS]

for step in range(8):
    groups = trainer.generate(prompts, do_sample=True, top_k=0, num_return_sequences=4, max_new_tokens=32)
    rows, lengths = [], []
    for prompt, group in zip(prompts, groups, strict=True):
        samples = [sequence["token_ids"] for sequence in group["sequences"]]
        rewards = [-len(ids) / 32 for ids in samples]
        lengths += [len(ids) for ids in samples]
        for ids, reward in zip(samples, rewards, strict=True):
            advantage = reward - statistics.mean(rewards)
            rows.append(
                {
                    "input_ids": prompt + ids,
                    "labels": [-100] * len(prompt) + ids,
                    "token_weights": [0] * len(prompt) + [advantage] * len(ids),
                }
            )
    trainer.step(rows, learning_rate=2e-3)
    if trainer.is_world_process_zero():
        print(f"step {step + 1}: {statistics.mean(lengths):.1f} tokens in an answer")
