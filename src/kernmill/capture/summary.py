"""What `kernmill capture` prints when the program has ended."""

from ..samples.storage import CAPTURES
from ..util.text import count
from .merging import Captured, RunResult

_NOTHING = (
    "nothing was captured: the command launched no Triton kernel.\n"
    "Without a GPU, set TRITON_INTERPRET=1. Python must run without -E, -I and -S, and keep "
    "PYTHONPATH and KERNMILL_HOOKS."
)


def _describe(each: Captured) -> str:
    merged = each.merged
    changes = [f"{merged.added} new"] if merged.added and each.state != "new" else []
    if merged.removed:
        changes.append(f"{merged.removed} removed that no longer fit the function")
    detail = f" ({', '.join(changes)})" if changes else ""
    return f"{count(merged.lines, 'specialization')}{detail}, {count(each.samples, 'sample')}"


def _size(number: int) -> str:
    return f"{number / 2**20:,.1f} MiB" if number >= 2**20 else f"{number / 2**10:,.1f} KiB"


def summarize(result: RunResult, status: int, stored_bytes: int) -> str:
    # A config appears twice if an earlier run was waiting to be merged.
    by_config = {each.config: each for each in result.functions if each.state == "unchanged"}
    by_config |= {each.config: each for each in result.functions if each.state != "unchanged"}
    functions = [by_config[path] for path in sorted(by_config)]
    width = max(map(len, by_config), default=0)
    lines = [f"{each.state:9}  {each.config:{width}}  {_describe(each)}" for each in functions]
    lines += sorted({f"note: {each.function}: {each.text}" for each in result.notes})
    if partial := sum(each.partial_samples for each in functions):
        lines.append(
            f"note: {count(partial, 'sample')} kept only the smaller tensors, so verification "
            f"has less to compare with; delete {CAPTURES}/, and use smaller inputs or raise "
            "sample= and size="
        )
    if result.compiled:
        kernels = count(len(result.compiled), "kernel")
        lines.append(f"note: torch.compile generated {kernels}, which capture leaves to it")
    lines += [f"error: {each}" for each in result.errors]
    if status:
        kept = "; what it launched until then is kept" if functions else ""
        lines.append(f"the command ended with status {status}{kept}")
    if functions:
        lines.append(
            f"captured {count(len(functions), 'function')}; {CAPTURES}/ holds "
            f"{_size(stored_bytes)} of the program's data. Run `kernmill` to build."
        )
    elif not result.errors:
        lines.append("nothing was captured" if result.notes or result.compiled else _NOTHING)
    return "\n".join(lines)
