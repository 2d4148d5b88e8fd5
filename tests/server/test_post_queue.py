import asyncio

from stream_bayes.errors import InputError, UnavailableError
from stream_bayes.server.service import PostQueue
from stream_bayes.store.inbox import Post


def put_during_a_commit(bodies, outcome_of=lambda body: True):
    """The commits' sizes and the posts' answers, when all but the first come during its commit."""
    commits, committed = [], []

    async def store(posts):
        commits.append(len(posts))
        await asyncio.sleep(0.01)
        committed.extend(posts)
        return [outcome_of(post.body) for post in posts]

    async def put(queue, post):
        answer = await queue.put(post)
        assert post in committed
        return answer

    async def put_all():
        queue, posts = PostQueue(store), [Post("a", [], str(n), b) for n, b in enumerate(bodies)]
        first = asyncio.create_task(put(queue, posts[0]))
        while not commits:
            await asyncio.sleep(0)
        others = (put(queue, post) for post in posts[1:])
        return await asyncio.gather(first, *others, return_exceptions=True)

    return commits, asyncio.run(put_all())


def test_those_that_wait_share_a_commit_and_each_gets_its_own_answer_after_it():
    outcomes = {b"new": True, b"again": False, b"bad": InputError("bad")}
    commits, answers = put_during_a_commit([b"new", *outcomes], outcomes.get)
    assert (commits, answers) == ([1, 3], [True, *outcomes.values()])


def test_a_large_post_has_a_commit_of_its_own():
    commits, answers = put_during_a_commit([b"", b"1", b"2", b"x" * 2**21, b"3", b"4"])
    assert (commits, answers) == ([1, 2, 1, 2], [True] * 6)


def test_a_commit_that_fails_does_not_stop_the_next():
    away = UnavailableError("away")

    def outcome_of(body):
        if body == b"first":
            raise away
        return True

    assert put_during_a_commit([b"first", b"", b""], outcome_of)[1] == [away, True, True]
