"""For tests that load bundles and call their kernels."""

from kernmill_runtime.manifest import format_entry, format_manifest


def count_slow_calls(kernel):
    """Returns a list, which grows with each call that the extension hands to Python."""
    seen, slow = [], kernel._call
    kernel._call = lambda *args, **kwargs: seen.append(None) or slow(*args, **kwargs)
    return seen


def write_manifest(path, manifest):
    """Writes an edited manifest with digests that match, as if a build had written it."""
    texts = {name: format_entry(name, entry) for name, entry in manifest["kernels"].items()}
    path.write_bytes(format_manifest(texts))


class Foreign:
    """An array of no known framework, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
