"""Taking transformers' Trainer, and all that is built on it, through an evaluation and a save, and no further."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from ..failure import describe
from ..shadow import open_folder, shadow_of
from .moments import METER
from .ride import Ride, wrap
from .steps import Steps, current_steps

_EVALUATION_SECONDS = 5
_LARGEST_SAVED_STATE = 10**8  # trained parameters; the optimizer's state for more takes long to write
_TRACKERS = ("transformers.integrations", "swanlab", "trackio")


class _EvaluatedEnoughError(Exception):
    """The error that cuts a long evaluation short."""


def adjust_arguments(ride: Ride, module: Any) -> None:
    @wrap(module.TrainingArguments, "__post_init__")
    def post_init(original: Any, arguments: Any) -> None:
        for key in ("output_dir", "logging_dir"):
            folder = vars(arguments).get(key)
            if isinstance(folder, (str, os.PathLike)) and os.path.isabs(folder):
                setattr(arguments, key, shadow_of(os.fspath(folder), ride.orders.root))
                open_folder(getattr(arguments, key), ride.orders.scratch)
        if not ride.has_gpu and hasattr(arguments, "use_cpu"):
            arguments.use_cpu = True  # else it refuses bf16
        original(arguments)


def forget_progress(ride: Ride, module: Any) -> None:
    """Resume with a checkpoint's weights alone. Its optimizer's state and its count of steps are the whole job's."""

    def left_out(*_: Any, **__: Any) -> None:
        ride.unproved("the optimizer's state in the checkpoint that the job resumes")

    @wrap(module.Trainer, "_load_optimizer_and_scheduler")
    def load_optimizer(original: Any, trainer: Any, checkpoint: str | None) -> None:
        if checkpoint:
            left_out()

    wrap(module, "deepspeed_load_checkpoint")(left_out)

    @wrap(module.TrainerState, "load_from_json")
    def load_state(original: Any, *arguments: Any, **keywords: Any) -> Any:
        state = original(*arguments, **keywords)
        state.global_step, state.epoch, state.best_model_checkpoint, state.best_global_step = 0, 0, None, None
        return state


def watch_callbacks(ride: Ride, module: Any) -> None:
    """Follow the Trainer by its callbacks, which stay when a subclass or Unsloth rewrites its loop."""
    course = _Course(ride)

    @wrap(module.CallbackHandler, "call_event")
    def call_event(
        original: Any, handler: Any, event: str, args: Any, state: Any, control: Any, **keywords: Any
    ) -> Any:
        # They were made, so one whose package is missing has failed as it would.
        handler.callbacks[:] = [each for each in handler.callbacks if not type(each).__module__.startswith(_TRACKERS)]
        control = original(handler, event, args, state, control, **keywords)
        getattr(course, event, lambda *_: None)(args, state, control)
        return control


class _Course:
    """The Trainer's events, each after its own callbacks have had it."""

    def __init__(self, ride: Ride) -> None:
        self._ride = ride
        self._is_ending = False
        self._evaluation_ends = 0.0

    @property
    def _steps(self) -> Steps:
        return current_steps()

    def on_train_begin(self, args: Any, state: Any, control: Any) -> None:
        self._ride.wait_for_turn()
        self._ride.enter("train")
        METER.enter("train", "between passes")
        self._steps.trainer = trainer = _calling_trainer()
        evaluate = trainer.evaluate

        def timed_evaluate(*arguments: Any, **keywords: Any) -> Any:
            METER.is_evaluating, self._evaluation_ends = True, 0.0
            try:
                with self._ride.during("evaluate"):
                    return evaluate(*arguments, **keywords)
            except _EvaluatedEnoughError:
                self._ride.send("ok", stage="evaluate")
                self._ride.unproved("the end of the evaluation, and its metrics: it was slow")
                args.metric_for_best_model, args.load_best_model_at_end = None, False
                self._ride.enter("train")
                return {}
            finally:
                METER.is_evaluating = False
                METER.enter("train", "between passes")

        trainer.evaluate = timed_evaluate

    def on_prediction_step(self, args: Any, state: Any, control: Any) -> None:
        self._evaluation_ends = self._evaluation_ends or time.monotonic() + _EVALUATION_SECONDS
        if METER.is_evaluating and args.world_size == 1 and time.monotonic() > self._evaluation_ends:
            raise _EvaluatedEnoughError

    def on_step_end(self, args: Any, state: Any, control: Any) -> None:
        self._steps.end_step()
        self._is_ending = self._steps.are_enough or control.should_training_stop
        control.should_evaluate = self._is_ending and _evaluates_in_training(args)
        # The shallower run has shown that saving works.
        control.should_save = self._is_ending and _is_on(args.save_strategy) and not self._ride.orders.is_deeper
        control.should_training_stop = self._is_ending
        if control.should_save:
            trained = sum(each.numel() for each in self._steps.trainer.model.parameters() if each.requires_grad)
            if trained > _LARGEST_SAVED_STATE and args.world_size == 1:
                args.save_only_model = True
            self._watch_saving(args)

    def _watch_saving(self, args: Any) -> None:
        trainer, save = self._steps.trainer, self._steps.trainer._save_checkpoint

        def staged_save(*arguments: Any, **keywords: Any) -> None:
            METER.enter("train", "saving")
            with self._ride.during("save"):
                save(*arguments, **keywords)

        trainer._save_checkpoint = staged_save

    def on_epoch_end(self, args: Any, state: Any, control: Any) -> None:
        control.should_evaluate = control.should_save = False
        if self._is_ending:
            self._finish(args, state)

    def on_train_end(self, args: Any, state: Any, control: Any) -> None:
        self._finish(args, state)

    def _finish(self, args: Any, state: Any) -> None:
        trainer = self._steps.trainer
        has_set = getattr(trainer, "eval_dataset", None) is not None
        if has_set and args.do_eval and not _evaluates_in_training(args):
            trainer.evaluate()
        if has_set and trainer.compute_metrics and not (args.eval_accumulation_steps or args.prediction_loss_only):
            self._ride.send("keeps-predictions")
        if not _is_on(args.save_strategy) and not self._ride.orders.is_deeper:
            self._save_as_a_script_would(trainer)
        self._ride.send("schedule", has_max_steps=args.max_steps > 0)
        self._steps.finish(state.max_steps)

    def _save_as_a_script_would(self, trainer: Any) -> None:
        """Save the model. The job may never do so, and so a failure here is not its own."""
        METER.enter("train", "saving")
        try:
            with self._ride.during("save"):
                trainer.save_model(os.path.join(self._ride.orders.work, "saved"))
        except Exception as error:  # noqa: BLE001 - what a library raises is the result
            self._ride.send("unsaved", **describe("save", error))


def _is_on(strategy: Any) -> bool:
    return getattr(strategy, "value", strategy) not in ("no", None)


def _evaluates_in_training(args: Any) -> bool:
    return _is_on(getattr(args, "eval_strategy", None) or getattr(args, "evaluation_strategy", None))


def _calling_trainer() -> Any:
    frame: Any = sys._getframe()
    while not hasattr(frame.f_locals.get("self"), "callback_handler"):
        frame = frame.f_back
    return frame.f_locals["self"]
