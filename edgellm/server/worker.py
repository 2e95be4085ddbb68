"""Gives the runner to one request at a time, in order, from a queue with a limit."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from edgellm.device import Device
from edgellm.errors import EdgellmError, InputError
from edgellm.server.errors import ApiError
from edgellm.server.runner import Runner

Steps = Callable[[Device], Iterator[Any]]  # None comes before the model works again

_WATCH_S = 1.0
_BATCH_S = 0.03  # waking the event loop for each token of a fast model would slow the model
_Result = TypeVar("_Result")


class Worker:
    def __init__(self, runner: Runner, max_queue: int) -> None:
        self.runner, self.n_requests, self._max_queue = runner, 0, max_queue
        self._turn = asyncio.Lock()
        self._model = ThreadPoolExecutor(1, "model")
        self._reader = ThreadPoolExecutor(1, "reader")

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.n_requests > self._max_queue:
            message = f"The queue is full: {self._max_queue} requests are waiting. Try again later."
            raise ApiError(429, message, code="queue_full")
        self.n_requests += 1
        try:
            yield
        finally:
            self.n_requests -= 1

    async def prepare(self, work: Callable[[], _Result]) -> _Result:
        """Beside the model's thread, so that a bad request is refused without waiting its turn."""
        return await asyncio.get_running_loop().run_in_executor(self._reader, work)

    async def run(self, steps: Steps, emit: Callable[[list[Any]], None]) -> None:
        """Cancelling it ends the work at its next step."""
        loop, is_abandoned = asyncio.get_running_loop(), threading.Event()

        def work() -> None:
            try:
                device = self.runner.alive()
            except EdgellmError as error:
                raise ApiError(503, f"The runner cannot start: {error}", code="no_runner") from None
            batch: list[Any] = []
            due = 0.0
            try:
                for result in steps(device):
                    if is_abandoned.is_set():
                        return
                    if result is not None:
                        batch.append(result)
                    elif batch and (now := time.monotonic()) >= due:
                        loop.call_soon_threadsafe(emit, batch)
                        batch, due = [], now + _BATCH_S
            except InputError:
                raise
            except Exception as error:
                self.runner.give_up(error)
                raise
            finally:
                if batch and not is_abandoned.is_set():
                    loop.call_soon_threadsafe(emit, batch)

        async with self._turn:
            try:
                await loop.run_in_executor(self._model, work)
            finally:
                is_abandoned.set()

    async def watch(self) -> None:
        """Restarts a runner that dies between requests."""
        while True:
            await asyncio.sleep(_WATCH_S)
            with suppress(ApiError):
                if not self._turn.locked():
                    await self.run(lambda device: iter(()), lambda result: None)

    def close(self) -> None:
        for threads in (self._reader, self._model):
            threads.shutdown(cancel_futures=True)
