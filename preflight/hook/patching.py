"""Wrapping `from_pretrained` and `Trainer.train` as transformers defines them, without importing it."""

from __future__ import annotations

import functools
import sys
import threading
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from preflight.hook.guard import Guard

Patch = Callable[[ModuleType], None]

_MARK = "_preflight_wrapped"
_running = threading.local()


def patch_transformers(guard: Guard) -> None:
    def patch_models(module: ModuleType) -> None:
        with guard.contained("models will not be checked"):
            _wrap_loader(module.PreTrainedModel, guard)

    def patch_auto_classes(module: ModuleType) -> None:
        with guard.contained("models will not be checked"):
            # Each Auto class has a copy of the method.
            for auto_class in [value for value in vars(module).values() if isinstance(value, type)]:
                if issubclass(auto_class, module._BaseAutoModelClass):
                    _wrap_loader(auto_class, guard)

    def patch_trainer(module: ModuleType) -> None:
        with guard.contained("training will not be checked"):
            _wrap_train(module.Trainer, guard)

    patches = {
        "transformers.modeling_utils": patch_models,
        "transformers.models.auto.modeling_auto": patch_auto_classes,
        "transformers.trainer": patch_trainer,
    }
    sys.meta_path.insert(0, _Finder(patches))
    for name, patch in patches.items():
        if name in sys.modules:
            patch(sys.modules[name])


def _wrap_loader(model_class: Any, guard: Guard) -> None:
    original = getattr(vars(model_class).get("from_pretrained"), "__func__", None)
    if original is None or hasattr(original, _MARK):
        return

    @functools.wraps(original)
    def from_pretrained(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
        with _entered("loading") as is_outermost:
            report = guard.before_loading(cls, arguments, keywords) if is_outermost else None
            loaded = original(cls, *arguments, **keywords)
        if report is not None:
            guard.after_loading(loaded, report)
        return loaded

    setattr(from_pretrained, _MARK, True)
    model_class.from_pretrained = classmethod(from_pretrained)


def _wrap_train(trainer_class: Any, guard: Guard) -> None:
    original = trainer_class.train
    if hasattr(original, _MARK):
        return

    @functools.wraps(original)
    def train(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        guard.before_training(self, resumes=bool(arguments[0] if arguments else keywords.get("resume_from_checkpoint")))
        output = original(self, *arguments, **keywords)
        guard.after_training()
        return output

    setattr(train, _MARK, True)
    trainer_class.train = train


@contextmanager
def _entered(activity: str) -> Iterator[bool]:
    is_outermost = not getattr(_running, activity, False)
    setattr(_running, activity, True)
    try:
        yield is_outermost
    finally:
        setattr(_running, activity, not is_outermost)


class _Finder:
    """An import finder that lets the other finders find a module, and patches the module once it has run."""

    def __init__(self, patches: Mapping[str, Patch]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        from importlib.util import find_spec

        with _entered(name) as is_outermost:
            # A module that is being reloaded would be answered with its old spec.
            spec = find_spec(name) if is_outermost and name not in sys.modules else None
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)
