import json
import math
import random

import pytest

from kernmill.samples import storage
from kernmill.samples.sample import ZEROS, Buffer, Descriptor, Launch, Pointer, Sample, Scalar

# As format 1 was written. Every later release must open it.
FORMAT_1 = b"""{"format":1,"function":"ops:scale","fingerprint":"ab","target":null,
"buffers":[{"size":64,"misalignment":0,"before":"zeros","after":null,"is_written":true}],
"arguments":{"x":{"buffer":0,"offset":16,"dtype":"fp32","shape":[4],"strides":[2]},
"d":{"base":{"buffer":0,"offset":0,"dtype":"fp32","shape":[16],"strides":[1]},
"shape":[16],"strides":[1],"block_shape":[8],"padding":"zero"},"by":{"value":Infinity}},
"launches":[{"config":{},"grid":[1,1,1],"specialization":{},"arguments":{},"before":[]},
{"config":{"B":"8"},"grid":[2,1,1],"specialization":{"B":"8"},"arguments":{"by":{"value":null}},
"before":[[0,null]]}],"key":{"n":"4"},"reset_to_zero":["x"],"restore_value":[]}"""


def test_format_1_opens_whole():
    sample = storage.parse_sample("s.json", FORMAT_1)
    other = Launch({"B": "8"}, (2, 1, 1), {"B": "8"}, {"by": Scalar(None)}, ((0, None),))
    assert sample == Sample(
        "ops:scale",
        "ab",
        None,
        (Buffer(64, 0, ZEROS, None, True),),
        {
            "x": Pointer(0, 16, "fp32", (4,), (2,)),
            "d": Descriptor(Pointer(0, 0, "fp32", (16,), (1,)), (16,), (1,), (8,), "zero"),
            "by": Scalar(math.inf),
        },
        (Launch({}, (1, 1, 1), {}), other),
        {"n": "4"},
        ("x",),
    )
    assert storage.parse_sample("s.json", storage.format_sample(sample)) == sample
    assert sample.arguments_of(other)["by"] == Scalar(None)
    assert sample.buffers_of(other)[0].before is None
    assert not sample.is_whole


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"[]",
        FORMAT_1[:-9],
        FORMAT_1.replace(b'"offset":16', b'"offset":65'),
        FORMAT_1.replace(b'"buffer":0', b'"buffer":1'),
        FORMAT_1.replace(b'"zeros"', b'"../x"'),
    ],
    ids=range(6),
)
def test_a_damaged_sample_is_named(content):
    with pytest.raises(storage.SampleError, match=r"s\.json is not a sample, or is damaged"):
        storage.parse_sample("s.json", content)


def test_a_later_format_is_refused():
    with pytest.raises(storage.SampleError, match=r"has format 2.*upgrade kernmill"):
        storage.parse_sample("s.json", json.dumps({"format": 2}).encode())


def test_memory_is_stored_once_and_checked(tmp_path):
    root, rng = str(tmp_path), random.Random(0)
    for content in (rng.randbytes(100_000), b"ab" * 50_000):
        digest = storage.write_memory(root, content)
        assert storage.write_memory(root, memoryview(content)) == digest
        assert storage.read_memory(root, digest, len(content)) == content
    file = tmp_path / storage.memory_file(digest)
    assert len(list(file.parent.iterdir())) == 2
    assert file.stat().st_size < 2000
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(storage.SampleError, match="missing or damaged"):
        storage.read_memory(root, digest, len(content))
    assert storage.read_memory(root, ZEROS, 3) == bytes(3)
