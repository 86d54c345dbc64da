# Serves an ONNX export, without TensorFlow. From the root of a clone:
#   docker build -f examples/Dockerfile -t bert-tf-serve .
#   docker run -p 127.0.0.1:8000:8000 -e BERT_TF_API_KEY -v "$PWD/portable:/model:ro" bert-tf-serve
FROM python:3.13-slim
WORKDIR /source

# Only what serving imports, at the versions that are tested together.
COPY requirements.txt .
RUN pip install --no-cache-dir --constraint requirements.txt \
    absl-py charset-normalizer google-crc32c loky ml-dtypes msgspec numpy onnxruntime prometheus-client psutil \
    pyyaml safetensors starlette tokenizers uvicorn xopen

COPY pyproject.toml README.md LICENSE ./
COPY bert_tf bert_tf
COPY data_prep data_prep
COPY run_scripts run_scripts
RUN pip install --no-cache-dir --no-deps .

USER nobody
EXPOSE 8000
ENTRYPOINT ["bert-tf", "serve", "--model=/model", "--host=0.0.0.0", "--port=8000"]
