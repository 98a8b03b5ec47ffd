"""What a build says of the project's records as a whole: the stale ones, and those of no kernel."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..config.discovery import find_configs
from ..model.project import CONFIGS, REPORT, TUNED
from ..util.files import entries

_SHOWN_KERNELS = 3


class Orphans(NamedTuple):
    """Folders of records that no config has the name of. Each is described by a sentence."""

    renamed: Sequence[str] = ()  # a kernel has no records, so it may be missing these
    unused: Sequence[str] = ()


def find_orphans(root: str, kernels: Collection[str]) -> Orphans:
    folders = entries(f"{root}/{TUNED}")
    unknown = [name for name in folders if name not in kernels and not name.startswith(".")]
    if not unknown:
        return Orphans()
    import difflib

    from ..records.record import is_record_name, record_folder

    def has_records(name: str) -> bool:
        return any(map(is_record_name, entries(f"{root}/{record_folder(name)}")))

    configs = find_configs(root)  # a build from Python may be of only some of them
    untuned = [name for name in kernels if name in configs and not has_records(name)]
    sentences = []
    for name in (name for name in unknown if name not in configs and has_records(name)):
        start = f"{record_folder(name)} is orphaned: {CONFIGS}/ has no kernel {name}"
        if untuned:
            (nearest,) = difflib.get_close_matches(name, untuned, n=1, cutoff=0)
            sentences.append(
                f"{start}. If it was renamed, rename the folder too, as to "
                f"{record_folder(nearest)}; if not, delete the folder"
            )
        else:
            sentences.append(f"{start}, so nothing reads these records; delete the folder")
    return Orphans(renamed=sentences) if untuned else Orphans(unused=sentences)


def summarize_stale(sentences: Mapping[str, Sequence[str]]) -> list[str]:
    """One line, however many records are stale. `sentences` has one for each, by kernel."""
    every = [sentence for own in sentences.values() for sentence in own]
    if len(every) <= 1:
        return every
    kernels = [name for name, own in sentences.items() if own]
    named = ", ".join(kernels[:_SHOWN_KERNELS])
    if len(kernels) > _SHOWN_KERNELS:
        named += f" and {len(kernels) - _SHOWN_KERNELS} more"
    return [
        f"{len(every)} tuning records are stale ({named}), as after an edit or with another "
        f"compiler; their choices still ship, and {REPORT} has the details"
    ]
