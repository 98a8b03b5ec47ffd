"""Made-up variants, and tuning records of them."""

from kernmill.records.record import (
    DeviceModel,
    DeviceResult,
    Record,
    Winner,
)
from kernmill.select.candidates import Candidate


def candidate(name, *limits, **tunables):
    return Candidate(name, "main", "x86-64", False, {}, {}, tunables, limits, (), (), ())


def make_record(times):
    """`times` is by variant, then by shape."""
    record = Record("k", DeviceModel("Model 1", "x86-64", 10.0), {"kernels/reference.py"})
    for name, us in times.items():
        record.results[name] = DeviceResult(
            name, "a" * 64, "l", "c", "", "main", "x86-64", False, {}, us
        )
    for shape in {shape for us in times.values() for shape in us}:
        best = min(
            (name for name in times if times[name].get(shape)), key=lambda n: times[n][shape]
        )
        record.winners["", shape] = Winner("", shape, best, 0.01, "space")
    return record
