"""What the patches in one process share: their orders, the stage, and the way to tell the parent."""

from __future__ import annotations

import functools
import os
import sys
import time
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, NoReturn

from ..events import EVENTS_FILE, Events
from ..failure import describe
from .orders import GO_FILE, Orders

_POLL_SECONDS = 0.05


class Ride:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.stage = "import"
        self.has_failed = False
        self.models: list[Any] = []  # weak references, in the order of loading
        self._events = Events(os.path.join(orders.work, EVENTS_FILE))
        self._said: set[str] = set()

    @property
    def has_gpu(self) -> bool:
        return bool(sys.modules["torch"].cuda.is_available())

    def send(self, event: str, **content: object) -> None:
        self._events.send(event, pid=os.getpid(), at=time.time(), **content)

    def enter(self, stage: str) -> None:
        if stage != self.stage:
            self.stage = stage
            self.send("begin", stage=stage)

    @contextmanager
    def during(self, stage: str) -> Iterator[None]:
        """Enter a stage, and leave it unless it raises: a failure belongs to the stage that it came from."""
        before = self.stage
        self.enter(stage)
        yield
        self.send("ok", stage=stage)
        self.enter("prepare" if before == "import" else before)

    def unproved(self, text: str, *, spoils_memory: bool = False) -> None:
        """Report what this run can't show. With `spoils_memory`, its peaks aren't the job's."""
        if text not in self._said:
            self._said.add(text)
            self.send("unproved", text=text, spoils_memory=spoils_memory)

    def wait_for_turn(self) -> None:
        while not os.path.exists(os.path.join(self.orders.work, GO_FILE)):
            time.sleep(_POLL_SECONDS)

    def fail(self, error: BaseException) -> None:
        self.has_failed = True
        models = [model for model in (reference() for reference in self.models) if model is not None]
        is_frozen = bool(models) and not any(each.requires_grad for model in models for each in model.parameters())
        self.send("failed", **describe(self.stage, error), is_frozen=is_frozen)

    def end(self) -> NoReturn:
        """Stay here until the parent ends the job, so that neither the script nor its shell goes on."""
        self.send("done", ranks=int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1))
        while True:
            with suppress(KeyboardInterrupt):
                time.sleep(60)


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function or a method, if this release has it. The replacement gets the original first."""

    def replace(replacement: Callable[..., Any]) -> None:
        found = vars(owner).get(name)
        original = getattr(found, "__func__", found)
        if original is not None:

            @functools.wraps(original)
            def wrapper(*arguments: Any, **keywords: Any) -> Any:
                return replacement(original, *arguments, **keywords)

            setattr(owner, name, type(found)(wrapper) if isinstance(found, (classmethod, staticmethod)) else wrapper)

    return replace
