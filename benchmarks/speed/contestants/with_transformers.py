"""transformers on PyTorch: batches padded to their longest, fused AdamW, and its default attention."""

from typing import Any

import torch
import transformers

from benchmarks.speed.contestants.timing import Job, chunks, measure, padded, read_job

ARCHITECTURES = {
    "classification": "BertForSequenceClassification",
    "question_answering": "BertForQuestionAnswering",
    "pretraining": "BertForPreTraining",
}


def collate(examples: list[dict[str, Any]], task: str) -> dict[str, torch.Tensor]:
    names = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    batch = {theirs: torch.tensor(padded(examples, ours)) for theirs, ours in names.items()}
    if task == "classification":
        return batch | {"labels": torch.tensor([example["targets"] for example in examples])}
    if task == "question_answering":
        start, end = torch.tensor([example["answer_positions"] for example in examples]).T
        return batch | {"start_positions": start, "end_positions": end}
    labels = torch.full_like(batch["input_ids"], -100)
    for row, example in zip(labels, examples, strict=True):
        row[example["masked_lm_positions"]] = torch.tensor(example["masked_lm_ids"])
    return batch | {
        "labels": labels,
        "next_sentence_label": torch.tensor([e["next_sentence_labels"] for e in examples]),
    }


def train(job: Job) -> None:
    model = getattr(transformers, ARCHITECTURES[job["task"]]).from_pretrained(job["model"]).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=job["learning_rate"], eps=1e-6, fused=True)
    examples = job["grouped_examples" if job.get("grouped") else "examples"]
    batches = [collate(chunk, job["task"]) for chunk in chunks(examples, job["batch_size"])]

    def run(some: list[dict[str, torch.Tensor]]) -> None:
        for batch in some:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    measure(job, lambda: run(batches[:1]), lambda: run(batches))


def predict(job: Job) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.BertForSequenceClassification.from_pretrained(job["model"]).eval()

    @torch.inference_mode()
    def run(texts: list[str]) -> list[str]:
        batches = (tokenizer(chunk, padding=True, return_tensors="pt") for chunk in chunks(texts, job["batch_size"]))
        return [model.config.id2label[i] for batch in batches for i in model(**batch).logits.argmax(1).tolist()]

    measure(job, lambda: run(job["texts"][:32]), lambda: run(job["texts"]))


if __name__ == "__main__":
    job = read_job()
    (predict if "texts" in job else train)(job)
