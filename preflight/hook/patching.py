"""Wrapping `from_pretrained` and `Trainer.train` as transformers defines them, without importing it."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

from preflight.rehearsal.child.after_import import entered, patch_after_import

if TYPE_CHECKING:
    from preflight.hook.guard import Guard

_MARK = "_preflight_wrapped"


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
    patch_after_import(patches)


def _wrap_loader(model_class: Any, guard: Guard) -> None:
    original = getattr(vars(model_class).get("from_pretrained"), "__func__", None)
    if original is None or hasattr(original, _MARK):
        return

    @functools.wraps(original)
    def from_pretrained(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
        with entered("loading") as is_outermost:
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
