"""The names of what Triton makes."""

from ...model.targets import Target


def file_names(target: Target, launch: int) -> tuple[str, str]:
    """One launch's binary, and its assembly."""
    stem = f"kernel.{launch}" if launch else "kernel"
    binary, assembly = ("cubin", "ptx") if target.kind == "nvidia" else ("hsaco", "s")
    return f"{stem}.{binary}", f"{stem}.{assembly}"
