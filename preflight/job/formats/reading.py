"""What the readers share: a config's values, and the decisions drawn from them so far."""

from __future__ import annotations

from typing import Any, Mapping

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.job.layer import Decision, Layer, Request, bad_value, read_setting
from preflight.job.record import ALL_LINEAR, Origin
from preflight.job.settings import SETTING_BY_KEY
from preflight.job.values import Expected, Switch, number_in

NOT_MODELLED = "not-modelled"

_OFF = ("", "none", "null", "false", "no", "off", "0", "0.0", "[]", "{}")
# Leaving one of these out can't make the memory figure too high by much.
_HARMLESS = ("model", "attn", "data", "output_dir", "trust_remote_code", "lora_dropout", "trainer")


class Reading:
    """A key with dots names a value in a section, such as `fsdp_config.offload_params`."""

    def __init__(self, config: Mapping[str, Any], source: Origin) -> None:
        self.config = config
        self.source = source
        self.layer: Layer = {}
        self.skipped: list[Skip] = []

    def request(self, train_args: Mapping[str, Any] | None = None) -> Request:
        return Request(self.layer, train_args=train_args or {}, skipped=tuple(self.skipped))

    def get(self, key: str) -> Any:
        value: Any = self.config
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        return None if value in ("", [], "None", "null") else value

    def word(self, key: str) -> str:
        return "" if self.get(key) is None else str(self.get(key)).strip().lower()

    def is_set(self, key: str) -> bool:
        """For a key that takes a switch, a name, a number or a section."""
        return self.word(key) not in _OFF

    def exceeds(self, key: str, number: float) -> bool:
        return number_in(self.get(key)) > number

    def switch(self, key: str) -> bool | None:
        try:
            return None if self.get(key) is None else Switch().parse(self.get(key))
        except Expected as expected:
            raise bad_value(self.get(key), str(expected), self.origin(key)) from None

    def origin(self, key: str) -> Origin:
        return self.source._replace(key=self.source.key + key)

    def place(self, key: str) -> str:
        return f"{self.origin(key).key} in {self.source.where}" if self.source.where else self.origin(key).key

    def decide(self, name: str, value: object, key: str) -> None:
        self.layer[name] = Decision(value, self.origin(key))

    def default(self, name: str, value: object, library: str, key: str) -> None:
        self.layer.setdefault(name, Decision(value, Origin("library", library, key)))

    def require(self, name: str, key: str) -> None:
        """For a key whose bad value the trainer itself refuses."""
        if self.get(key) is not None:
            self.layer.update(read_setting(SETTING_BY_KEY[name], self.get(key), self.origin(key)))

    def take(self, name: str, key: str) -> None:
        """A value that preflight can't use may mean something to the trainer, so it is reported and is no error."""
        try:
            self.require(name, key)
        except InputError as error:
            if name == "lora_targets":  # peft takes a regular expression too
                self.decide(name, (ALL_LINEAR,), key)
                self.leave_out(key, "its pattern of modules, for which all linear layers stand in", only_saves=True)
                return
            self.skipped.append(Skip("config-value", f"left out of the check: {error}"))
            if name not in _HARMLESS:
                self._doubt(self.place(key), key)

    def take_all(self, name_by_key: Mapping[str, str]) -> None:
        for key, name in name_by_key.items():
            self.take(name, key)

    def leave_out(self, key: str, feature: str, *, only_saves: bool = False) -> None:
        """With a feature that only saves memory, a job that fits without it still fits."""
        self.skipped.append(Skip(NOT_MODELLED, f"{self.place(key)}: memory is predicted without {feature}"))
        self._doubt(feature, key)
        if not only_saves:
            self.decide("may_need_more", True, key)

    def leave_out_any(self, feature_by_key: Mapping[str, str], *, only_saves: bool = False) -> None:
        for key, feature in feature_by_key.items():
            if self.is_set(key):
                self.leave_out(key, feature, only_saves=only_saves)

    def _doubt(self, feature: str, key: str) -> None:
        earlier = self.layer["unmodelled"].value if "unmodelled" in self.layer else ()
        self.decide("unmodelled", tuple(dict.fromkeys((*earlier, feature))), key)
