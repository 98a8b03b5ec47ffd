"""Runs steps in their order, on all cores. Everything but doit's own runner uses this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..util.machine import at_once
from .step import BUNDLE_STEP, KERNEL_STAGES, ORDER, VARIANT_STAGES, BuildStep

Item = TypeVar("Item")
Value = TypeVar("Value")


def _first_error(chain: Sequence[BuildStep]) -> tuple[BuildStep, str] | None:
    """Runs the steps one after another, until one fails."""
    for step in chain:
        if error := step.update().error:
            return step, error
    return None


class Scheduler:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(at_once(), "kernmill")

    def map(self, work: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
        """Yields the values in order, each as soon as it is ready. `work` must not call this."""
        return self._threads.map(work, items) if len(items) > 1 else map(work, items)

    def run(self, steps: Iterable[BuildStep]) -> dict[BuildStep, str]:
        """Brings the steps up to date, and returns the errors of those that failed.

        A failure stops the later steps of its own kernel or variant, and the bundle.
        """
        ordered = sorted(steps, key=lambda step: ORDER.index(step.stage))
        errors: dict[BuildStep, str] = {}
        for stages in (KERNEL_STAGES, VARIANT_STAGES, (BUNDLE_STEP,)):
            failed_kernels = {step.kernel for step in errors}
            chains: dict[tuple[str, str], list[BuildStep]] = {}
            for step in ordered:
                is_blocked = step.kernel in failed_kernels if step.kernel else bool(errors)
                if step.stage in stages and not is_blocked:
                    chains.setdefault((step.kernel, step.variant_id), []).append(step)
            errors.update(filter(None, self.map(_first_error, list(chains.values()))))
        return errors

    def cancel(self) -> None:
        """Drops the work that has not started."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        self._threads.shutdown()
