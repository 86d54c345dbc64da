"""Serves a model over HTTP: /predict, OpenAI's /v1/embeddings, Cohere's /rerank, and a page at / to try the model.

bert-tf serve --model=run
bert-tf serve --model=sentence-transformers/all-MiniLM-L6-v2 --host=0.0.0.0 --port=8080 --api_key=KEY
"""

import os
import sys

if not __package__:  # run by path: make the checkout importable
    sys.path[0] += "/.."

from absl import flags

from bert_tf import InputError
from bert_tf.runtime import loading
from bert_tf.server.options import Address, Limits
from data_prep import command
from run_scripts import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_trained_model(values)
    shared_flags.define_prediction(values)
    flags.DEFINE_string("api_key", None, "The key that clients must send. By default, BERT_TF_API_KEY, if set.", values)
    command.define_options(values, Address.options() | Limits.options())


def main(values: flags.FlagValues) -> None:
    from bert_tf.server.access import Access
    from bert_tf.server.listening import listen, serve

    command.require(values, "model", "host")
    if values.api_key == "":  # as with an unset shell variable
        raise InputError("--api_key is empty, which would let everyone in. Give a key, or drop the flag.")
    api_key = values.api_key or os.environ.get("BERT_TF_API_KEY") or None
    if api_key and not all("!" <= character <= "~" for character in api_key):
        raise InputError("The API key has a space, a line end or non-ASCII text, which clients cannot send. Change it.")
    address = Address(**command.given_options(values, Address.options()))
    limits = Limits(**command.given_options(values, Limits.options()))
    access = Access(address, api_key)
    listen(address).close()  # so that a port in use shows before the model has loaded

    checkpoint = shared_flags.trained_checkpoint(values)
    model = loading.trained(checkpoint, shared_flags.prediction_task(values, checkpoint), values.dtype, private=True)
    serve(model, values.model, address, limits, access)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, define_flags, main))
