"""The same update in transformers, at its best. Prints its figures as JSON.

It is compiled, with fused attention and AdamW, and scores the vocabulary only at the masked positions.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.functional import cross_entropy

from benchmarks.step import job

Batch = dict[str, torch.Tensor]


def _inputs(batch: Batch) -> Batch:
    names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    return {theirs: batch[ours] for theirs, ours in names.items()}


def pretraining_loss(model: Any, batch: Batch) -> torch.Tensor:
    states, pooled = model.bert(**_inputs(batch))[:2]
    words, order = model.cls(states.take_along_dim(batch["masked_lm_positions"][:, 0, :, None], 1), pooled)
    hidden = batch["masked_lm_ids"].where(batch["masked_lm_weights"] > 0, -100)
    return cross_entropy(words.flatten(0, 1), hidden.flatten()) + cross_entropy(
        order, batch["next_sentence_labels"][:, 0]
    )


def answer_loss(model: Any, batch: Batch) -> torch.Tensor:
    start, end = batch["answer_positions"][:, 0].T
    return model(**_inputs(batch), start_positions=start, end_positions=end).loss


def run(folder: Path, steps: int, mode: str) -> dict[str, Any]:
    described, device = job.read(folder), "cuda" if torch.cuda.is_available() else "cpu"
    architecture, loss_of = {
        "pretraining": (transformers.BertForPreTraining, pretraining_loss),
        "question_answering": (transformers.BertForQuestionAnswering, answer_loss),
    }[described["task"]]
    model = architecture(transformers.BertConfig(**described["config"], attn_implementation="sdpa")).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), described["learning_rate"], eps=1e-6, fused=True)
    if mode != "eager":
        loss_of = torch.compile(loss_of, mode=mode, dynamic=False)
    batches = [
        {
            name: torch.tensor(v, dtype=torch.int64 if v.dtype.kind == "i" else None, device=device)
            for name, v in own.items()
        }
        for own in job.batches(folder / job.ROWS)
    ]

    def update(step: int) -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(device, torch.bfloat16):
            loss = loss_of(model, batches[step % len(batches)])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().clone()

    return {
        "losses": [float(update(step)) for step in range(5)],  # which also compile it, and record its CUDA graphs
        "seconds": job.step_times(update, steps),
        "bytes": torch.cuda.max_memory_allocated() if device == "cuda" else None,
    }


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])))
