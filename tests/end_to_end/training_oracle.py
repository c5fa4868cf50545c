"""What torch makes of a training job. It takes the rows in order, and sees each alone."""

from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from dropout_masks import partitas_masks
from oracle import Oracle
from transformers import Trainer


@dataclass
class Reference:
    model: torch.nn.Module
    losses: list = field(default_factory=list)
    norms: list = field(default_factory=list)
    first_gradients: dict = field(default_factory=dict)  # before clipping

    @property
    def weights(self):
        return {name: value.detach().cpu() for name, value in self.model.named_parameters()}


def summed_loss(model, row, smoothing):
    ids, labels = (torch.tensor([row[key]], device=model.device) for key in ("input_ids", "labels"))
    logits = model(input_ids=ids, labels=labels, use_cache=False).logits[0].float()
    logits, labels = (logits, labels[0]) if model.config.is_encoder_decoder else (logits[:-1], labels[0, 1:])
    return torch.nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)


def train_in_torch(folder, rows, job, batch=6, device="cpu", mixed=None, kind=torch.optim.AdamW, decays_all=False):
    return train_model(Oracle(folder, device=device).model.train(), rows, job, batch, mixed, kind, decays_all)


def train_model(model, rows, job, batch=6, mixed=None, kind=torch.optim.AdamW, decays_all=False, before_row=None):
    """`job` holds Partita's keys, at a constant rate. `mixed` is a type for autocast."""
    result, device = Reference(model), model.device.type
    named = dict(model.named_parameters())
    decaying = named if decays_all else Trainer.get_decay_parameter_names(None, model)
    groups = [
        {"params": [named[name] for name in named if (name in decaying) == decays], "weight_decay": decay}
        for decays, decay in ((True, job["weight_decay"]), (False, 0))
    ]
    optimizer = kind(groups, lr=job["learning_rate"], eps=job.get("adam_epsilon", 1e-8))
    batches = [rows[first : first + batch] for first in range(0, len(rows), batch)]
    skipped = 0 if model.config.is_encoder_decoder else 1
    for step in range(1, job["max_steps"] + 1):
        step_rows = batches[(step - 1) % len(batches)]
        labels = sum(label != -100 for row in step_rows for label in row["labels"][skipped:])
        optimizer.zero_grad()
        result.losses.append(0)
        for place, row in enumerate(step_rows):
            if before_row:
                before_row(job.get("seed", 42), step, place)
            precision = torch.autocast(device, mixed) if mixed else nullcontext()
            with partitas_masks(model, job.get("seed", 42), step, place), precision:
                loss = summed_loss(model, row, job.get("label_smoothing_factor", 0)) / labels
            loss.backward()
            result.losses[-1] += loss.item()
        if step == 1:
            result.first_gradients = {
                name: each.grad.cpu().clone() for name, each in named.items() if each.grad is not None
            }
        limit = job.get("max_grad_norm", 1) or torch.inf
        result.norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), limit).item())
        optimizer.step()
    return result
