"""Adds what a run has seen of one function to its config."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..config.captured import CapturedConfig, Specialization, read_captured
from ..config.keys import SPECIALIZATIONS
from ..model.captured import VARIABLE_MARK
from ..model.targets import NAMES
from ..samples.index import match_key
from ..util.files import digest_json
from ..util.text import encode
from . import config_text
from .config_text import ConfigText, scalar
from .observations import Function, Observation, Values
from .products import Choice, as_products, as_selection

DEFAULT_TARGET = "sm_90"
_AUTOTUNER_COMMENT = "  # capture rewrites `tunables` only if this digest changes"
_HEADER = "# Written by `kernmill capture`. You may edit it: the next capture keeps your edits.\n"


class Line(NamedTuple):
    values: Values  # with the shared ones
    choices: list[Choice]

    def variants(self) -> list[object]:
        return [match_key({**self.values, **config, **more}) for config, more in self.choices]


class Merged(NamedTuple):
    text: str
    lines: int
    added: int
    removed: int  # since they no longer fit the function or its autotuner


def _line_of(launches: Sequence[tuple[Values, Values]], tunables: Sequence[Values]) -> Line | None:
    """None if the user has deleted all of its configs."""
    listed = {match_key(each): each for each in tunables}
    tuned = {name for config in tunables for name in config}
    kept = [
        (listed[match_key(config)], {n: text for n, text in values.items() if n not in tuned})
        for config, values in launches
        if match_key(config) in listed
    ]
    if not kept:
        return None
    common = {n: text for n, text in kept[0][1].items() if all(v.get(n) == text for _, v in kept)}
    return Line(common, [(c, {n: v[n] for n in v if n not in common}) for c, v in kept])


def _new_lines(
    observations: Iterable[Observation],
    old: Sequence[Specialization],
    tunables: Sequence[Values],
    shared: Values,
) -> list[Line]:
    old_variants = [Line(each.values, list(each.configs)).variants() for each in old]
    listed = {key for each in old_variants for key in each}
    firsts = {key for each in old_variants for key in each[:1]}  # only these ship before tuning
    covered, lines = set(listed), []
    for observation in observations:
        line = _line_of(observation.launches, tunables)
        if (line := line or _line_with_users_configs(observation, tunables)) is None:
            continue
        variants = line._replace(values={**shared, **line.values}).variants()
        # If an earlier capture saw such a launch, the user has taken out what its line lacks.
        is_narrowed = observation.was_sampled and not listed.isdisjoint(variants)
        would_miss = observation.function.is_pruned and firsts.isdisjoint(variants)
        if would_miss or not (is_narrowed or covered.issuperset(variants)):
            lines.append(line)
            covered.update(variants)
            firsts.add(variants[0])
    return lines


def _line_with_users_configs(observation: Observation, tunables: Sequence[Values]) -> Line | None:
    """For a user who has replaced all the configs, unless values depend on those."""
    line = _line_of(observation.launches, [config for config, _ in observation.launches])
    if line is None or any(more for _, more in line.choices):
        return None
    return Line(line.values, [(config, {}) for config in tunables])


def _fits(function: Function, names: Iterable[str]) -> bool:
    """Whether a specialization has all of the function's parameters, and no others."""
    named = {name for name in names if not name.startswith(VARIABLE_MARK)}
    needed = set(function.parameters) - set(function.unread)
    return needed <= named <= {*function.parameters, *function.options}


def _own_values(line: Line, shared: Values) -> dict[str, str]:
    return {name: text for name, text in line.values.items() if shared.get(name) != text}


def _line_text(line: Line, shared: Values, tunables: Sequence[Values]) -> str:
    selection = as_selection(line.choices, tunables)
    return config_text.specialization_text(_own_values(line, shared), selection)


def _common(function: Function, lines: Sequence[Line]) -> dict[str, str]:
    """Only parameters are shared, since a later line could not leave out an option."""
    first = ((n, text) for n, text in lines[0].values.items() if n in function.parameters)
    return {n: text for n, text in first if all(each.values.get(n) == text for each in lines)}


def _distinct(configs: Iterable[Values]) -> list[Values]:
    return list({match_key(config): config for config in configs}.values())


def _fitting(function: Function, line: Specialization, tunables: Sequence[Values]) -> Line | None:
    """An old line with those of its configs that are still listed, if it fits the function."""
    launches = [(config, {**line.values, **config, **more}) for config, more in line.configs]
    return _line_of([each for each in launches if _fits(function, each[1])], tunables)


class ConfigMerge:
    def __init__(self, path: str, text: str, observations: Sequence[Observation]) -> None:
        self._path, self._config, self._observations = path, ConfigText(text), observations
        self._function = observations[-1].function
        self._device = self._function.target or "interpreter"
        self._listed = _distinct(c for each in observations for c in each.function.configs)
        self._digest = digest_json(sorted(sorted(each.items()) for each in self._listed))[:8]

    def _read(self) -> CapturedConfig:
        """Also reads a config with no specializations, as after the user has deleted them."""
        if self._config.has_items(SPECIALIZATIONS):
            return read_captured(self._path, encode(self._config.text))
        padded = ConfigText(self._config.text)
        padded.set(SPECIALIZATIONS, " [{}]")
        return read_captured(self._path, encode(padded.text))._replace(specializations=())

    def _made_by_pruning(self, known: Sequence[Values]) -> list[Values]:
        """Pruning may return configs that the autotuner does not list."""
        keys = set(map(match_key, (*known, *self._listed)))
        new = (each for each in self._observations if not (known and each.was_sampled))
        return _distinct(c for each in new for c, _ in each.launches if match_key(c) not in keys)

    def _digests(self) -> dict[str, str]:
        """Of the autotuner's list on each device, since programs choose it by the GPU."""
        words = (self._config.get("autotuner") or "").split()
        return dict(word.partition("=")[::2] for word in words)

    def _has_other_autotuner(self, old: CapturedConfig) -> bool:
        if not self._digests():  # then `tunables` are the user's
            return any(self._listed) != any(old.tunables)
        return self._digest not in self._digests().values()

    def _write_tunables(self, others: Sequence[Values]) -> Sequence[Values]:
        config, made = self._config, self._made_by_pruning(())
        tunables = _distinct([*self._listed, *made, *others])
        if not any(tunables):
            config.set("tunables", None)
            config.set("autotuner", None)
            return [{}]
        config.set("tunables", config_text.tunables_text(as_products(tunables)))
        comment = "" if config.get("autotuner") else _AUTOTUNER_COMMENT
        digests = (self._digests() if others else {}) | {self._device: self._digest}
        config.set("autotuner", f" {' '.join(map('='.join, digests.items()))}{comment}")
        return self._read().tunables

    def _write_lines(self, old: CapturedConfig | None, keeps_tunables: bool) -> tuple[int, int]:
        """For a new config, and after a change to the function's parameters or its autotuner."""
        config = self._config
        config.set("shared", "")
        config.set(SPECIALIZATIONS, " []")
        old_lines, old_tunables = (old.specializations, old.tunables) if old else ((), ())
        others = []  # what was captured on other devices
        if any(self._listed) and self._digests().keys() - {self._device}:
            fitting = (_fitting(self._function, each, old_tunables) for each in old_lines)
            others = [config for line in fitting if line for config, _ in line.choices]
        tunables = old_tunables if keeps_tunables else self._write_tunables(others)
        lines = _new_lines(self._observations, (), tunables, {})
        seen = [each.values for each in lines]
        kept = [line for each in old_lines if (line := _fitting(self._function, each, tunables))]
        for each in kept:
            if each not in lines and (others or each.values not in seen):
                lines.append(each)
        shared = _common(self._function, lines) if lines else {}
        config.set("shared", config_text.shared_text(shared) if shared else None)
        texts = [_line_text(each, shared, tunables) for each in lines]
        config.set(SPECIALIZATIONS, config_text.list_text(texts) or " []")
        return len(lines) - len(kept), len(old_lines) - len(kept)

    def _append_lines(self, old: CapturedConfig) -> int:
        if made := self._made_by_pruning(old.tunables):
            for product in as_products(made):
                self._config.append("tunables", config_text.product_text(product))
            old = self._read()
        lines = _new_lines(self._observations, old.specializations, old.tunables, old.shared)
        for line in lines:
            self._config.append(SPECIALIZATIONS, _line_text(line, old.shared, old.tunables))
        return len(lines)

    def _set_location(self, old: CapturedConfig | None, source: str | None) -> None:
        location = self._function.location
        if old and (old.module is None) == (location.module is None):
            return
        values = {"module": location.module, "path": location.path, "source": source}
        for key, text in (values | {"entry": location.entry}).items():
            self._config.set(key, text and f" {scalar(text)}")

    def _add_targets(self, old: CapturedConfig, given: Sequence[str]) -> None:
        new = (each.function.target for each in self._observations if not each.was_sampled)
        for target in given or dict.fromkeys(each for each in new if each in NAMES):
            if target and not {target, f"{target}a"} & {each.lower() for each in old.targets}:
                self._config.append("targets", scalar(target))

    def run(self, source: str | None, targets: Sequence[str]) -> Merged:
        """`source` is the file with the function's copy. Raises BuildError for a faulty config."""
        config, function = self._config, self._function
        old = self._read() if config.text else None
        if old is None:
            config.text = _HEADER
            self._set_location(None, source)
            seen = [each.function.target for each in self._observations]
            names = (
                targets or [*dict.fromkeys(e for e in seen if e and e in NAMES)] or [DEFAULT_TARGET]
            )
            config.set("targets", f" [{', '.join(map(scalar, names))}]")
            added, removed = self._write_lines(None, keeps_tunables=False)
        else:
            self._set_location(old, source)
            self._add_targets(old, targets)
            lines = old.specializations
            if self._has_other_autotuner(old):
                added, removed = self._write_lines(old, keeps_tunables=False)
            elif not any(_fitting(function, each, old.tunables) for each in lines):
                added, removed = self._write_lines(old, keeps_tunables=True)
            else:
                added, removed = self._append_lines(old), 0
        if function.is_pruned and config.get("pruned") is None:
            config.set("pruned", " true")
        return Merged(config.text, len(self._read().specializations), added, removed)
