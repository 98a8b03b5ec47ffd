"""One comparison of captured variants, in a worker. They have been verified on its sample."""

import functools

from kernmill_runtime.cuda import gpu

from ..execute.action import Product
from ..timing.gpu import GpuTimer, open_gpu_timer
from ..timing.interleaved_timing import find_fastest
from ..timing.timer import Sampler, TimedCall
from ..verify.checks import HOUSEKEEPING_SECONDS
from ..verify.gpu_memory import reporting_a_busy_gpu
from ..verify.samples.launching import LoadedBinary
from ..verify.samples.resident import ResidentSample
from .measure import ComparisonJob, ComparisonResult, on_behalf


def _sampler(
    timer: GpuTimer, sample: ResidentSample, subject: LoadedBinary, launch: int
) -> Sampler:
    return timer.sampler([TimedCall(*sample.calls(subject, launch))])


def time_on_sample(job: ComparisonJob) -> Product[ComparisonResult]:
    sets = {name: each.samples for name, each in job.key.variants.items() if each.samples}
    if not sets.keys() - {job.key.known}:
        return Product(ComparisonResult())
    first = next(iter(sets))
    device = gpu(job.local_paths[first].gpu or 0)
    job.announce("preparing to time", HOUSEKEEPING_SECONDS)
    with reporting_a_busy_gpu(), open_gpu_timer(device) as timer:
        sample = ResidentSample(device, timer.allocate, sets[first].cases[0])
        samplers: dict[str, Sampler] = {}
        for name, own in sets.items():
            subject = LoadedBinary(own.binary, job.local_paths[name].binary)
            make = functools.partial(_sampler, timer, sample, subject, own.cases[0].launch)
            samplers[name] = functools.partial(on_behalf, job, name, on_behalf(job, name, make))
        timings = find_fastest(samplers, job.key.known)
    return Product(ComparisonResult((), timings))
