"""One run of `bench`: plans the calls, times and prints them, and writes bench.json."""

import json
import os
from collections.abc import Callable, Sequence

from ..builder.build import Build
from ..cache.outputs import Outputs
from ..errors import BuildError, describe_os_error
from ..execute.gpus import LIST_GPUS, GpuListing
from ..model.project import BENCH_RESULTS, MANIFEST
from ..model.spec import KernelSpec
from ..model.workloads import misfit, parse_workload, requested_workloads
from ..tune.devices import local_devices
from ..util.text import count, printable, say
from .baseline import FORMAT, METHOD, Baseline, Row
from .plan import BenchCase, plan_calls
from .table import describe, describe_change

_RETRIES = 2
_SETUP_SECONDS = 120
_EARLIER_METHOD = (
    "the baseline was timed by an earlier kernmill, with another treatment of caches; "
    "save a new one"
)


def _say(text: str) -> None:
    say(printable(text))


class _BenchRun:
    def __init__(self, build: Build, baseline: Baseline | None) -> None:
        self._build = build
        self._baseline = baseline
        self._outputs = Outputs(build.root)
        self._notes: list[str] = []
        self.rows: dict[str, Row] = {}
        self.failures: dict[str, list[str]] = {}

    def _list_gpus(self) -> GpuListing:
        if (found := self._build.services.ask_once(LIST_GPUS)).trouble:
            self._build.services.warn(f"no GPU is used, since {found.trouble}")
        return found

    def plan(self, specs: Sequence[KernelSpec], shape: str | None) -> list[BenchCase]:
        requested = requested_workloads(shape, specs)
        try:
            with open(self._outputs.full(MANIFEST), "rb") as file:
                shipped = json.load(file)["kernels"]
        except OSError as error:
            raise BuildError(f"cannot read {describe_os_error(error)}") from None
        variants = {spec.name: shipped.get(spec.name, {}).get("variants", []) for spec in specs}
        targets = (variant["target"] for own in variants.values() for variant in own)
        devices, calls = local_devices(targets, self._list_gpus), []
        for spec in specs:
            if spec.captured:
                self._notes.append(f"{spec.name}: it is captured, so `tune` times it, on samples")
                continue
            planned, notes = plan_calls(spec, variants[spec.name], devices, requested)
            if shape is not None and spec.name not in requested:
                notes.append(f"shape= does not apply: {misfit(spec, parse_workload(shape))}")
            calls += planned
            self._notes += [f"{spec.name}: {note}" for note in notes]
        for note in self._notes if calls else ():
            _say(f"note on {note}")
        return calls

    def _measure(self, call: BenchCase) -> Row:
        result = self._build.services.pool.perform(call.action(), _SETUP_SECONDS).value
        if result.skipped:
            return {"skipped": result.skipped}
        row = call.identity | {"method": METHOD, **result.figures}
        if self._baseline:
            row["baseline"] = self._baseline.compare(row)
        return row

    def _measure_with_retries(self, call: BenchCase) -> Row:
        """Another program can slow one measurement, so a regression has to show in several."""
        rows = [self._measure(call)]
        while _has_regressed(rows[-1]) and len(rows) <= _RETRIES:
            _say(f"    {describe_change(rows[-1])}; measuring again")
            rows.append(self._measure(call))
        return min(rows, key=lambda row: row["us"]) if _has_regressed(rows[-1]) else rows[-1]

    def _fail(self, call: BenchCase, message: str) -> None:
        self.failures.setdefault(call.kernel, []).append(printable(message))

    def time(self, call: BenchCase) -> None:
        _say(f"{call.title} on {call.device}")
        try:
            row = self._measure_with_retries(call)
        except BuildError as error:
            _say("    FAILED")
            self._fail(call, f"{call.title}: {error}")
            return
        if "skipped" in row:
            _say(f"    skipped: {row['skipped']}")
            self._notes.append(f"{call.title}: {row['skipped']}")
            return
        self.rows[call.key] = row
        names = {each.id: each.name for each in self._build.loaded[call.kernel].expanded}
        _say("\n".join(describe(row, names.get(row["variant"]) or row["variant"])))
        for peer in row["peers"]:
            if peer["status"] == "failed":
                self._fail(call, f"the peer {peer['name']} failed: {peer['note']}")
        if _has_regressed(row):
            self._fail(call, f"{call.title} has regressed: {describe_change(row)}")
            if self._baseline and self._baseline.has_earlier_method(row):
                self._fail(call, _EARLIER_METHOD)

    def require_timings(self) -> None:
        if not self.rows and not self.failures:
            raise BuildError(printable("\n".join(["nothing could be timed", *self._notes])))

    def save(self) -> None:
        path, baseline, rows = self._outputs.full(BENCH_RESULTS), self._baseline, self.rows
        if any("ratio" in peer for row in rows.values() for peer in row["peers"]):
            _say("a ratio is the peer's time over the kernel's: above 1, the kernel is faster")
        if baseline and (left := len(baseline.rows.keys() - rows.keys())):
            _say(f"this run lacks {count(left, 'timing')} of the baseline's")
        if baseline and os.path.realpath(baseline.path) == os.path.realpath(path):
            if self.failures:
                _say(f"{BENCH_RESULTS} is the baseline, and stays as it was")
                return
            rows = baseline.rows | rows  # the next run still needs the others
        lines = ",\n".join(map(json.dumps, rows.values()))
        document = f'{{"format": {FORMAT}, "results": [\n{lines}\n]}}\n'
        try:
            self._outputs.write(BENCH_RESULTS, document.encode())
        except OSError as error:
            raise BuildError(f"cannot write {describe_os_error(error)}") from None
        _say(f"{BENCH_RESULTS} was written")


def _has_regressed(row: Row) -> bool:
    return bool(row.get("baseline") and row["baseline"]["regressed"])


def run_bench(
    build: Build, kernels: Sequence[str], variable: Callable[[str], str | None]
) -> dict[str, str]:
    """Returns the failures by kernel. Raises BuildError if the run as a whole fails."""
    path, slower = variable("baseline"), variable("slower")
    if path is None and slower is not None:
        raise BuildError("slower= needs a saved run to compare with: baseline=FILE")
    baseline = None if path is None else Baseline(path, slower)
    Outputs(build.root).require_free(BENCH_RESULTS)  # before any time is spent
    specs = [kernel.spec for kernel in build.load(kernels)]
    run = _BenchRun(build, baseline)
    calls = run.plan(specs, variable("shape"))
    if baseline and calls:
        baseline.require_match(calls)
    for call in calls:
        run.time(call)
    run.require_timings()
    if baseline and not run.failures:  # the calls that matched may all have been skipped
        baseline.require_match([call for call in calls if call.key in run.rows])
    if run.rows:
        run.save()
    return {kernel: "\n".join(dict.fromkeys(lines)) for kernel, lines in run.failures.items()}
