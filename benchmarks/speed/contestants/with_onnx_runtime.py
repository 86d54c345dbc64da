"""ONNX Runtime in float32 on length-sorted batches, with the model fused by its own optimizer for transformers."""

import sys
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

from benchmarks.speed.contestants.timing import Job, chunks, measure, read_job

INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_TYPES = {"tensor(int32)": np.int32, "tensor(int64)": np.int64}


def convert(folder: str) -> None:
    import torch
    import transformers
    from onnxruntime.transformers.optimizer import optimize_model

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.save(f"{folder}.tokenizer.json")
    model = transformers.BertForSequenceClassification.from_pretrained(folder, attn_implementation="eager").eval()

    class Plain(torch.nn.Module):
        """Its own padding mask, in the form that ONNX Runtime's attention fusion knows."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
            bert = self.model.bert
            bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
            states = bert.encoder(bert.embeddings(ids, token_type_ids=segments), attention_mask=bias)[0]
            return self.model.classifier(bert.pooler(states))

    sample = tokenizer(["a short text", "and one that is longer"], padding=True, return_tensors="pt")
    axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
    path, arguments = f"{folder}.onnx", tuple(sample[name] for name in INPUTS)
    torch.onnx.export(
        Plain().eval(), arguments, path, input_names=list(INPUTS), dynamic_axes=axes, opset_version=17, dynamo=False
    )
    fused = optimize_model(path, "bert", model.config.num_attention_heads, model.config.hidden_size)
    print("fused:", {name: count for name, count in fused.get_fused_operator_statistics().items() if count})
    fused.save_model_to_file(path)
    session = onnxruntime.InferenceSession(path)
    inputs = {item.name: sample[item.name].numpy().astype(_TYPES[item.type]) for item in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, inputs)[0], model(**sample).logits.detach(), atol=1e-4)


def predict(job: Job) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(f"{job['model']}.onnx", options)
    tokenizer: Any = tokenizers.Tokenizer.from_file(f"{job['model']}.tokenizer.json")
    tokenizer.no_padding()
    types = {item.name: _TYPES[item.type] for item in session.get_inputs()}

    def run(texts: list[str]) -> np.ndarray:
        encodings, labels = tokenizer.encode_batch(texts), np.zeros(len(texts), int)
        for chosen in chunks(sorted(range(len(texts)), key=lambda i: -len(encodings[i])), job["batch_size"]):
            for index in chosen:
                encodings[index].pad(len(encodings[chosen[0]]))
            inputs = {
                name: np.array([getattr(encodings[i], INPUTS[name]) for i in chosen], types[name]) for name in types
            }
            labels[chosen] = session.run(None, inputs)[0].argmax(1)
        return labels

    measure(job, lambda: run(job["texts"][:32]), lambda: run(job["texts"]))


if __name__ == "__main__":
    convert(sys.argv[2]) if sys.argv[1] == "convert" else predict(read_job())
