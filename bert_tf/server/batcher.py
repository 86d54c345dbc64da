"""Dynamic batching: runs the model on all the requests that arrived while it was busy.

It never waits for a batch to fill, so a lone client is answered at once. Requests take turns and share a batch's
tokens, so a large one neither holds up the others nor runs on once its client has left. A large request is tokenized
and decoded in a separate thread, since that can take seconds.
"""

import collections
import contextlib
import dataclasses
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from typing import Any, NamedTuple

from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Arrays, Examples, stacked

_USUAL_LENGTH = 128
_LARGE_CHARACTERS = 8192  # fewer take milliseconds to tokenize, whatever they are
_LARGE_REQUESTS_AT_ONCE = 4  # each may take hundreds of MB while it is tokenized


class Work(NamedTuple):
    model: Runner
    examples: Examples
    reply: Callable[[Arrays], Any]  # makes the reply from the examples' predictions


class Plan(NamedTuple):
    tokenize: Callable[[], Work]
    characters: int


@dataclasses.dataclass(eq=False)
class _Job:
    tokenize: Callable[[], Work]
    future: Future[Any] = dataclasses.field(default_factory=Future)
    work: Work | None = None
    taken: int = 0  # how many of its examples have gone into batches
    parts: list[Arrays] = dataclasses.field(default_factory=list)

    def take(self, tokens: int) -> "_Share":
        work = self.work = self.work or self.tokenize()
        first, fitting = self.taken, work.examples.lengths[self.taken :].cumsum().searchsorted(tokens, "right")
        self.taken += max(1, int(fitting))
        return _Share(self, work, work.examples.part(first, self.taken))

    def finish(self, work: Work) -> None:
        with self.errors_to_future():
            self.future.set_result(work.reply(stacked(self.parts)))

    @contextlib.contextmanager
    def errors_to_future(self) -> Iterator[None]:
        with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
            try:
                yield
            except Exception as error:
                self.future.set_exception(error)
            except BaseException as error:  # such as a Rust panic in the tokenizer, which would end the thread
                self.future.set_exception(RuntimeError(type(error).__name__).with_traceback(error.__traceback__))


class _Share(NamedTuple):
    """The part of a job that goes into one batch."""

    job: _Job
    work: Work
    examples: Examples


class Batcher:
    def __init__(self, max_tokens: int, on_batch: Callable[[int], object], lanes: int) -> None:
        """`on_batch` gets each batch's token count. `lanes` is the number of threads; a request stays on one."""
        self._max_tokens, self._on_batch = max_tokens, on_batch
        self._arrivals: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._loop, name="batcher", daemon=True) for _ in range(lanes)]
        self._tokenizing = ThreadPoolExecutor(_LARGE_REQUESTS_AT_ONCE, "tokenizer")
        self._decoding = ThreadPoolExecutor(_LARGE_REQUESTS_AT_ONCE, "decoder")
        for thread in self._threads:
            thread.start()

    def submit(self, plan: Plan) -> Future[Any]:
        """Returns the future reply. Cancelling it drops the work that has not started."""
        job = _Job(plan.tokenize)
        if plan.characters > _LARGE_CHARACTERS:
            self._tokenizing.submit(self._tokenize, job)
        else:
            self._arrivals.put(job)
        return job.future

    def _tokenize(self, job: _Job) -> None:
        if not job.future.done():
            with job.errors_to_future():
                job.work = job.tokenize()
                self._arrivals.put(job)

    @property
    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        """Stops the threads. Call it when no reply is pending."""
        self._tokenizing.shutdown(cancel_futures=True)
        for _ in self._threads:
            self._arrivals.put(None)
        for thread in self._threads:
            thread.join()
        self._decoding.shutdown(cancel_futures=True)

    def _loop(self) -> None:
        waiting: collections.deque[_Job] = collections.deque()
        while True:
            with contextlib.suppress(queue.Empty):
                while job := self._arrivals.get(block=not waiting):
                    waiting.append(job)
                return
            self._turn(waiting)

    def _turn(self, waiting: collections.deque[_Job]) -> None:
        """Runs one batch. The oldest job gets half of it, so that large jobs do not all end late. The others rotate."""
        shares, room, first = [], self._max_tokens, waiting[0]
        while waiting and room > 0:
            tokens = room // (min(2, len(waiting)) if waiting[0] is first else len(waiting))
            job = waiting.popleft()
            if not job.future.done():
                with job.errors_to_future():
                    shares.append(job.take(tokens))
                    room -= int(shares[-1].examples.lengths.sum())
        for model in dict.fromkeys(share.work.model for share in shares):
            self._run([share for share in shares if share.work.model is model])
        for job, work, _ in shares:
            if job.taken < len(work.examples) and not job.future.done():
                waiting.insert(0 if job is first else len(waiting), job)

    def _run(self, shares: list[_Share]) -> None:
        try:
            examples = Examples.joined([share.examples for share in shares])
            # The model splits these into steps of similar lengths.
            predictions = shares[0].work.model.run(examples, max(8, self._max_tokens // _USUAL_LENGTH)).predictions
        except BaseException:
            if len(shares) == 1:
                with shares[0].job.errors_to_future():
                    raise
            else:  # rerun each alone, to find the request that failed
                for share in shares:
                    self._run([share])
            return
        self._on_batch(int(examples.lengths.sum()))
        first = 0
        for job, work, part in shares:
            job.parts.append({name: values[first : first + len(part)] for name, values in predictions.items()})
            first += len(part)
            if job.taken < len(work.examples):
                continue
            if work.examples.lengths.sum() > self._max_tokens:
                self._decoding.submit(job.finish, work)
            else:
                job.finish(work)
