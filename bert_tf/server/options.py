"""Where the server listens, and what it accepts."""

import socket

from bert_tf.options import Options, option

MASKS_OR_CHOICES = 32  # the most in one row, since the whole text runs again for each
EXAMPLE_TOKENS = 4096  # a question's choices are one example, and attention is quadratic in its length


class Address(Options):
    host: str = option("127.0.0.1", "The address to listen on. 0.0.0.0 opens the server to other machines.")
    port: int = option(8000, "The port to listen on. 0 picks a free one.", at_least=0, at_most=65535)
    allow_anonymous: bool = option(False, "Listen beyond loopback with no key, so that anyone can use the server.")
    allowed_hosts: tuple[str, ...] = option((), "A proxy's host names, to accept in the Host and Origin headers.")

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET


class Limits(Options):
    max_body_bytes: int = option(2 << 20, "The largest request body. A larger one gets HTTP 413.", at_least=1)
    max_rows: int = option(2048, "The most rows, texts or documents in a request. More get HTTP 413.", at_least=1)
    max_queue: int = option(512, "The most pending requests. One more gets HTTP 429.", at_least=1)
    max_batch_tokens: int = option(4096, "The most tokens in a batch, across all requests.", at_least=1)
