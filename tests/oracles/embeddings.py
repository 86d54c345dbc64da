"""Trains with sentence-transformers' model and loss, for benchmarks/embeddings.py and graded_pairs.py."""

import random

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses


def train(model, folder, rows, batch_size, steps, rate, max_seq_length):
    """As its trainer does with the no-duplicates sampler, but in a bare loop, which has none of that one's overhead."""
    batches = _without_duplicates(rows, batch_size)
    network = _trained(model, losses.MultipleNegativesRankingLoss, batches, steps, rate, max_seq_length, seed=0)
    network.save(folder, create_model_card=False)


def graded(model, rows, dev, loss, batch_size, steps, rate, max_seq_length, seed):
    """Trains on graded pairs with a loss of this name, and returns the cosine of each dev pair."""
    draw, epochs = random.Random(seed), 1 + steps * batch_size // len(rows)
    order = [row for _ in range(epochs) for row in draw.sample(rows, len(rows))]
    batches = (order[start : start + batch_size] for start in range(0, len(order), batch_size))
    network = _trained(model, getattr(losses, loss), batches, steps, rate, max_seq_length, seed)
    vectors = (network.encode([row[name] for row in dev]) for name in ("text", "text_pair"))
    return network.similarity_pairwise(*vectors).tolist()


def _trained(model, loss_class, batches, steps, rate, max_seq_length, seed):
    torch.manual_seed(seed)
    network = SentenceTransformer(model, device="cpu").train()
    network.max_seq_length, loss = max_seq_length, loss_class(network)
    optimizer = torch.optim.AdamW(network.parameters(), rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(steps):
        batch = next(batches)
        labels = torch.tensor([float(row["label"]) for row in batch]) if "label" in batch[0] else None
        loss([network.preprocess([row[name] for row in batch]) for name in ("text", "text_pair")], labels).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return network


def _without_duplicates(rows, size):
    draw, waiting = random.Random(0), []
    while True:
        if len(waiting) < 10 * size:
            waiting += draw.sample(rows, len(rows))
        batch, place = {}, 0
        while len(batch) < size:
            if waiting[place]["text_pair"] in batch:
                place += 1
            else:
                row = waiting.pop(place)
                batch[row["text_pair"]] = row
        yield list(batch.values())
