"""Runs a build's steps as doit would, but prints nothing and leaves the process as it was."""

import concurrent.futures
from collections.abc import Sequence

from ..errors import BuildError, describe_os_error
from ..util.machine import at_once
from .build import Build
from .step import BuildStep


def _run_in_order(steps: Sequence[BuildStep], errors: dict[str, str]) -> bool:
    """Stops at the first that fails, and says whether none did."""
    for step in steps:
        try:
            if not step.is_current():
                step.run()
        except BuildError as error:
            errors[step.name] = str(error)
        except OSError as error:
            errors[step.name] = f"cannot write {describe_os_error(error)}"
        if step.name in errors:
            return False
    return True


def run_build(build: Build) -> dict[str, str]:
    """Returns a message for each step that failed. No thread or worker outlives it."""
    errors: dict[str, str] = {}
    threads = concurrent.futures.ThreadPoolExecutor(at_once(), "kernmill")
    try:
        build.load(build.stale())
        build.check_targets()
        running = [
            threads.submit(_run_in_order, variant.steps, errors)
            for kernel in build.loaded.values()
            if _run_in_order((kernel.config, kernel.expand), errors)
            for variant in kernel.variants
        ]
        for each in running:
            each.result()
        if errors or not _run_in_order((build.bundle,), errors):
            build.write_report()
    finally:
        # After Ctrl-C the threads wait for workers, so those have to end first.
        threads.shutdown(wait=False, cancel_futures=True)
        build.close()
        threads.shutdown()
    return errors
