"""A long call shares the loop, and nothing else, with other tasks."""

import asyncio
import threading

import pytest

from isolcpuset.serving.worker_thread import WorkerThread


def test_a_short_call_gives_no_other_task_a_turn():
    async def main():
        turns = []
        asyncio.get_running_loop().call_soon(turns.append, "other")
        assert await WorkerThread("test", block=60).run(lambda: "done") == "done"
        assert turns == []

    asyncio.run(main())


def test_the_loop_turns_beside_a_long_call_and_sharers_wait():
    async def main():
        worker, release, order = WorkerThread("test", block=0), threading.Event(), []

        async def sharer():
            await worker.idle()
            order.append("sharer")

        first = asyncio.create_task(worker.run(lambda: release.wait(60) and order.append("first")))
        others = asyncio.gather(sharer(), worker.run(lambda: order.append("second")))
        for _ in range(10):
            await asyncio.sleep(0)
        assert (worker.busy, order) == (True, [])
        assert worker.busy_for() > 0
        release.set()
        await asyncio.gather(first, others)
        assert order == ["first", "sharer", "second"]
        assert worker.busy_for() == 0

    asyncio.run(main())


def test_a_cancelled_call_has_ended_before_others_go_on():
    async def main():
        worker, release, ended = WorkerThread("test", block=0), threading.Event(), []
        started = threading.Event()

        def call():
            started.set()
            ended.append(release.wait(60))

        task = asyncio.create_task(worker.run(call))
        await asyncio.to_thread(started.wait)
        task.cancel()
        threading.Timer(0.05, release.set).start()
        await worker.idle()
        assert ended == [True]

    asyncio.run(main())


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        asyncio.run(WorkerThread("test", block=0).run(lambda: 1 / 0))
