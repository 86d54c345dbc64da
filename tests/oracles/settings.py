"""What transformers and sentence-transformers do with the settings in a model's files."""

import tokenizers
import torch
import transformers


def add_tokens(model, folder, plain, special, whole_words):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens([*plain, *(tokenizers.AddedToken(word, single_word=True) for word in whole_words)])
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    tokenizer.save_pretrained(folder)


def inputs(model, rows, max_length=None):
    """The ids and segments of each text or pair. A model that is given no segments takes zeros."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    encoded = [tokenizer(*row, truncation=True, max_length=max_length) for row in rows]
    return [[own["input_ids"], own.get("token_type_ids", [0] * len(own["input_ids"]))] for own in encoded]


def write_search_model(model, folder, similarity, prompts, default, **lengths):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    encoder = Transformer(model, **lengths)
    modules = [encoder, Pooling(encoder.get_embedding_dimension())]
    options = {"similarity_fn_name": similarity, "prompts": prompts, "default_prompt_name": default}
    SentenceTransformer(modules=modules, device="cpu", **options).save(folder, create_model_card=False)


def _modules(model, head, pooling):
    """`head` lists the modules after the pooling, as a class name and its arguments. All their weights are random."""
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    encoder, layers = modules.Transformer(model), [getattr(modules, name)(*arguments) for name, *arguments in head]
    for weight in torch.nn.ModuleList(layers).parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return [encoder, modules.Pooling(encoder.get_embedding_dimension(), pooling), *layers]


def write_embedder(model, folder, head, **options):
    from sentence_transformers import SentenceTransformer

    network = SentenceTransformer(modules=_modules(model, head, "mean"), device="cpu", **options)
    network.save(folder, create_model_card=False)


def write_reranker(model, folder, size):
    """Its head is that of the Ettin rerankers."""
    from sentence_transformers import CrossEncoder

    score = ["Dense", size, 1, True, torch.nn.Identity(), None, None, "sentence_embedding", "scores"]
    head = [["Dense", size, size, False, torch.nn.GELU()], ["LayerNorm", size], score]
    network = CrossEncoder(modules=_modules(model, head, "cls"), activation_fn=torch.nn.Identity(), device="cpu")
    network.save(folder, create_model_card=False)


def rerank(model, pairs):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(model, device="cpu").predict(pairs).tolist()


def encode(model, texts, **options):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model, device="cpu").encode(texts, **options).tolist()


def search(model, texts):
    """Each text as a query and as a document, and the scores of all pairs."""
    from sentence_transformers import SentenceTransformer

    network = SentenceTransformer(model, device="cpu")
    queries, documents = network.encode_query(texts), network.encode_document(texts)
    return [own.tolist() for own in (queries, documents, network.similarity(queries, documents))]


def write_cross_encoder(model, folder, pairs, **options):
    """Returns the pairs' scores."""
    from sentence_transformers import CrossEncoder

    torch.manual_seed(0)
    CrossEncoder(model, num_labels=1, device="cpu", **options).save(folder, create_model_card=False)
    return CrossEncoder(folder, device="cpu").predict(pairs).tolist()
