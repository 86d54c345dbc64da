"""The public names that join several parts of the library. `bert_tf` re-exports them."""
