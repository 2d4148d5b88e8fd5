"""Posts that arrive during a commit wait for it, and then share the next one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from stream_bayes.store.inbox import Outcome, Post

# A large post gains nothing by sharing, and would slow the others or fill the disk for them.
_GROUP_BYTES = 2**20

_Waiting = tuple[Post, asyncio.Future[Outcome]]


class PostQueue:
    """No post waits for company, so a lone client is as fast as without a queue."""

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
