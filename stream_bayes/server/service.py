"""What the routes share: a reporter that is kept fresh, the store's state, and the inbox."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response

from stream_bayes import limits
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.errors import ConfigError, StreamBayesError, UnavailableError, did_you_mean
from stream_bayes.models.runtime import Runtime
from stream_bayes.report import Health
from stream_bayes.server.bodies import RETRY_SOON, HttpError, json_response
from stream_bayes.server.metrics import OwnMetrics, Scraper
from stream_bayes.sources.inbox import InboxSource
from stream_bayes.store.database import IN_MEMORY
from stream_bayes.store.inbox import Outcome, Post
from stream_bayes.waiting import not_ahead

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_Runtime = TypeVar("_Runtime", bound=Runtime[Any])

_REFRESH_SECONDS, _PROBE_SECONDS = 0.25, 0.5
_TIMEOUT_SECONDS = 5
_LAST_POSTS_SECONDS = 5
_READ_THREADS = 4
# A large post gains nothing by sharing, and would slow the others or fill the disk for them.
_GROUP_BYTES = 2**20
_Waiting = tuple[Post, asyncio.Future[Outcome]]


class Service:
    def __init__(self, reporter: Reporter, worker: Worker) -> None:
        self.reporter, self.config, self._worker = reporter, reporter.config, worker
        self.scraper = Scraper(reporter, worker)
        self.own_metrics = OwnMetrics()
        # Separate thread pools: slow scrapes can't block posts or lookups, nor those predictions.
        self._read_threads = anyio.CapacityLimiter(_READ_THREADS)
        self._lookup_threads = anyio.CapacityLimiter(_READ_THREADS)
        self._write_thread = anyio.CapacityLimiter(1)
        self._posts = PostQueue(self._store)
        self._closed = threading.Event()
        self._store_error: str | None = None
        self._probe_started: float | None = None
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in ((reporter.refresh, _REFRESH_SECONDS), (self._probe, _PROBE_SECONDS))
        ]
        self._arrival_lock, self._latest_time = threading.Lock(), 0

    def __enter__(self) -> Self:
        self.reporter.refresh()  # After a restart, the first prediction knows all that was learned.
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.scraper.close()
        if not self.store_problem():
            for thread in self._threads:
                thread.join(_TIMEOUT_SECONDS)
            self._count_last_posts()

    def store_problem(self) -> str | None:
        return self._probe_timeout() or self._store_error

    def health(self) -> Health:
        health = self._worker.health()
        if problem := self.store_problem():
            health.ready = False
            for source in health.sources.values():
                source.problem = problem
        return health

    def check_store_answers(self) -> None:
        """Raise if the store hangs, since a query would then block the caller."""
        if problem := self._probe_timeout():
            raise UnavailableError(problem)

    def check_model(self, name: str | None) -> None:
        if name is not None and name not in self.config.models:
            hint = did_you_mean(name[:100], self.config.models)
            raise HttpError(404, f'there is no model "{name}".{hint}')

    def runtime(self, name: str, kind: type[_Runtime]) -> _Runtime:
        self.check_model(name)
        try:
            return self.reporter.runtime(name, kind, "ask /v1/report for its figures")
        except ConfigError as error:
            raise HttpError(404, str(error)) from None

    async def read(self, work: Callable[[], Result]) -> Result:
        return await self._in_thread(work, self._read_threads)

    async def answer(self, content: Callable[[], object], *, is_lookup: bool = False) -> Response:
        """Read the store, and encode the result, in a thread."""
        threads = self._lookup_threads if is_lookup else self._read_threads
        return await self._in_thread(lambda: json_response(content()), threads)

    async def post(self, post: Post) -> bool:
        """Store records durably. False if this request was stored before."""
        if self.config.store in (None, IN_MEMORY):
            raise HttpError(
                422,
                "this server keeps nothing once it stops, so it takes no label, event or "
                "prediction with an id. Start `rate`, `experiment` or `classify` with "
                "--store FILE, or `run` a config. The demo takes no posts.",
            )
        if (backlog := self._worker.inbox.backlog(post.inbox)) > limits.INBOX_BACKLOG:
            message = f"{backlog:,} posted events are yet to be counted. Try again shortly."
            raise HttpError(429, message, RETRY_SOON)
        return await self._posts.put(post)

    def arrival_times(self, count: int) -> range:
        """Microseconds that never repeat, so that the later of two labels wins."""
        with self._arrival_lock:
            now = self._worker.committer.clock()
            first = max(now, not_ahead(self._latest_time + 1, now))
            self._latest_time = first + count - 1
        return range(first, first + count)

    async def _store(self, posts: Sequence[Post]) -> list[Outcome]:
        inbox, now = self._worker.inbox, self._worker.committer.clock()
        return await self._in_thread(lambda: inbox.post(posts, now), self._write_thread)

    async def _in_thread(
        self, work: Callable[[], Result], threads: anyio.CapacityLimiter
    ) -> Result:
        """A large report may be slow, so the time limit is long while the store responds."""
        self.check_store_answers()
        deadline = time.monotonic() + limits.ANSWER_SECONDS
        running = asyncio.ensure_future(
            anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=threads)
        )
        try:
            while not (await asyncio.wait([running], timeout=_PROBE_SECONDS))[0]:
                self.check_store_answers()
                if time.monotonic() > deadline:
                    message = f"the work is not done after {limits.ANSWER_SECONDS} seconds."
                    raise UnavailableError(message)
            return running.result()
        finally:
            running.cancel()

    def _probe_timeout(self) -> str | None:
        started = self._probe_started
        if started is not None and time.monotonic() - started > _TIMEOUT_SECONDS:
            return f"{self.reporter.database.name} has not answered for {_TIMEOUT_SECONDS} seconds"
        return None

    def _probe(self) -> None:
        self._probe_started = time.monotonic()
        try:
            self._worker.committer.store_id()
            self._store_error = None
        except StreamBayesError as error:
            if not self._store_error and self._worker.wait(0):  # Else a running source logs it.
                log.error("%s", error)
            self._store_error = str(error)
        self._probe_started = None

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        while not self._closed.wait(seconds):
            with suppress(StreamBayesError):  # Predictions go on from what was known.
                work()

    def _count_last_posts(self) -> None:
        """Drain the inboxes, so that the final report holds every acknowledged post."""
        worker, out_of_time = self._worker, threading.Event()
        if worker.failure or not worker.wait(0):
            return
        timer = threading.Timer(_LAST_POSTS_SECONDS, out_of_time.set)
        timer.start()
        try:
            for runner in worker.runners:
                if isinstance(runner.source, InboxSource) and not runner.problem:
                    runner.source.stop_following()
                    runner.run(out_of_time)
        finally:
            timer.cancel()


class PostQueue:
    """Posts that arrive during a commit wait for it, and then share the next one.

    No post waits for company, so a lone client is as fast as without a queue.
    """

    def __init__(self, store: Callable[[Sequence[Post]], Awaitable[list[Outcome]]]) -> None:
        self._store = store
        self._waiting: deque[_Waiting] = deque()
        self._storing: asyncio.Task[None] | None = None

    async def put(self, post: Post) -> bool:
        """Returns once the post is durable. False if it came before."""
        answer: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((post, answer))
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store_all())
        outcome = await answer
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _store_all(self) -> None:
        while self._waiting:
            posts, answers = zip(*self._next_group(), strict=True)
            try:
                outcomes = await self._store(posts)
            except Exception as error:
                outcomes = [error] * len(posts)
            for answer, outcome in zip(answers, outcomes, strict=True):
                if not answer.cancelled():
                    answer.set_result(outcome)

    def _next_group(self) -> list[_Waiting]:
        group: list[_Waiting] = []
        size = 0
        while self._waiting:
            size += len(self._waiting[0][0].body)
            if group and size > _GROUP_BYTES:
                break
            group.append(self._waiting.popleft())
        return group


async def inline_if(is_short: bool, work: Callable[[], Result]) -> Result:
    """For a short body, handing over to a thread and back would cost more than the work."""
    return work() if is_short else await anyio.to_thread.run_sync(work)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
