"""transformers on PyTorch: batches padded to their longest, fused AdamW, its default attention, perhaps compiled."""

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
    width = batch["input_ids"].shape[1]
    return batch | {
        "places": torch.tensor([n * width + i for n, e in enumerate(examples) for i in e["masked_lm_positions"]]),
        "labels": torch.tensor([index for example in examples for index in example["masked_lm_ids"]]),
        "follows": torch.tensor([example["next_sentence_labels"][0] for example in examples]),
    }


def pretraining_loss(model: Any, places: Any, labels: Any, follows: Any, **inputs: torch.Tensor) -> torch.Tensor:
    """With the output layer on the masked positions alone, where the class's own runs on every one."""
    outputs = model.bert(**inputs)
    words, order = model.cls(outputs.last_hidden_state.flatten(0, 1)[places], outputs.pooler_output)
    return torch.nn.functional.cross_entropy(words, labels) + torch.nn.functional.cross_entropy(order, follows)


def own_loss(model: Any, **inputs: torch.Tensor) -> torch.Tensor:
    return model(**inputs).loss


def compiled(function: Any, job: Job) -> Any:
    return torch.compile(function, dynamic=True) if job.get("compile") else function


def precision(job: Job) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=job.get("autocast", False))


def train(job: Job) -> None:
    model = getattr(transformers, ARCHITECTURES[job["task"]]).from_pretrained(job["model"]).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=job["learning_rate"], eps=1e-6, fused=True)
    examples = job["grouped_examples" if job.get("grouped") else "examples"]
    batches = [collate(chunk, job["task"]) for chunk in chunks(examples, job["batch_size"])]
    loss = compiled(pretraining_loss if job["task"] == "pretraining" else own_loss, job)

    def run(some: list[dict[str, torch.Tensor]]) -> None:
        for batch in some:
            with precision(job):
                value = loss(model, **batch)
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    measure(job, lambda: run(batches[:1]), lambda: run(batches))


def predict(job: Job) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.BertForSequenceClassification.from_pretrained(job["model"]).eval()
    forward = compiled(model, job)

    @torch.no_grad()  # under which, unlike inference_mode, autocast keeps the weights that it has cast
    @precision(job)
    def run(texts: list[str]) -> torch.Tensor:
        ids, labels = tokenizer(texts)["input_ids"], torch.zeros(len(texts), dtype=torch.int64)
        for chosen in chunks(sorted(range(len(texts)), key=lambda i: -len(ids[i])), job["batch_size"]):
            batch = tokenizer.pad({"input_ids": [ids[i] for i in chosen]}, return_tensors="pt")
            labels[chosen] = forward(**batch).logits.argmax(1)
        return labels

    measure(job, lambda: run(job["texts"][:32]), lambda: run(job["texts"]))


if __name__ == "__main__":
    job = read_job()
    (predict if "texts" in job else train)(job)
