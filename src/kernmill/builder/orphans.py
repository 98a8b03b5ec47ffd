"""Finds the folders of tuning records that belong to no kernel."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..config.discovery import find_configs
from ..model.project import CONFIGS, TUNED
from ..util.files import entries


class Orphans(NamedTuple):
    """A sentence for each folder."""

    renamed: Sequence[str] = ()  # some kernel has no records, so these may have been its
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
