"""Reading MISA's files, and the same keys in YAML. Nothing is assembled."""

import math
import random
import re

import pytest
import yaml

import sample_config
from fma_tilings import V4R1
from kernmill.config.document import Document
from kernmill.errors import BuildError
from kernmill.misa.backend import program_of
from kernmill.misa.config.syntax import parse_sections
from kernmill.misa.generator.tiling import tile
from kernmill.model.variants import expand
from random_tilings import PLAIN, PUBLISHED, misa_text, needs_published

TEXT = misa_text("gfx90a", [PLAIN])
BLOCKS = {"direction": "fwd", "precision": "fp32", "gemm_k_per_block": [4, 16]}
BLOCKS |= {"gemm_m_per_block": [16, 128], "gemm_n_per_block": [32, 128]}


def read(content, suffix="config"):
    return sample_config.read(content, suffix)


def variants(*sections, arch="gfx90a", mode="flat"):
    return list(expand(read(misa_text(arch, sections, mode))))


def names(content, suffix="config"):
    return [variant.id for variant in expand(read(content, suffix))]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-12  # a comment", -12),
        ("'a # b' ; another", "a # b"),
        ('"fp16"', "fp16"),
        ("[1, 2,\n  3, 4,]", (1, 2, 3, 4)),
        ("['nchw', \"nhwc\"]", ("nchw", "nhwc")),
        ("(3)", (0, 1, 2)),
        ("(2, 9, 3)", (2, 5, 8)),
        ("{ \"lmk\" = 4, 'cgt' = [1, 2] }", {"lmk": 4, "cgt": (1, 2)}),
    ],
)
def test_values(text, value):
    document = Document("k.config", set())
    (section,) = parse_sections(document, f"[s]\nkey = {text}\nnext = 1".encode())
    assert not document.errors
    assert {key: each.value for key, each in section.entries.items()} == {"key": value, "next": 1}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.encode("utf-8-sig"),
        "# f\xfcr MI200\n" + TEXT,
        TEXT.replace("'", '"'),
        TEXT.replace("'", ""),
        re.sub("'(.*)'", "\u2018\\1\u2019", TEXT).replace(" ", "\xa0"),
        TEXT.replace(" ", "").strip(),
        TEXT.replace("\n", " \t# so\n\n\t"),
        TEXT.upper(),
        TEXT.replace("tensor_layout", "layout").replace("flat", "flatten"),
        TEXT.replace("igemm_gtc", "igemm_wrw_gtc"),
        TEXT + TEXT,
        misa_text("gfx90a", [dict(reversed(PLAIN.items()))]),
    ],
    ids=range(14),
)
def test_a_file_as_people_save_it_gives_the_same_variant(content):
    assert names(content) == names(TEXT)
    assert re.fullmatch(r"fwd-nhwc-fp16-64x64x16-\w{8}-gfx90a", *names(content))


def test_layouts():
    without = {key: value for key, value in PLAIN.items() if key != "tensor_layout"}
    assert [v.options["layout"] for v in variants(without)] == ["nchw"]
    listed = variants(PLAIN | {"tensor_layout": ["nhwc", "nchwc_kcyxc", "nchw"]})
    outcomes = {v.tunables["tensor_layout"]: isinstance(program_of(v), str) for v in listed}
    assert outcomes == {"nhwc": False, "nchw": False, "nchwc_kcyxc": True}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("nxe = 1", "nxe 1", "neither a .section. nor"),
        ("nxe = 1", "nxe =", "nxe has no value"),
        ("nxe = 1", "nxe = 1.5", "nxe is a whole number, not 1.5"),
        ("nxe = 1", "nxe = [0, 1]", "a list in nxe is for mode = 'seq'"),
        ("nxe = 1", "nxb = 1", "duplicate key nxb; it is also at configs/k.config:"),
        ("nxe = 1", "vector_stor = 1", "did you mean vector_store"),
        ("tensor_layout", "tensor_layouts", "did you mean tensor_layout"),
        ("nxe = 1", "layout = 'nchw'", "layout repeats tensor_layout"),
        ("nxe = 1", "merge_e = (0, 100000000000)", "at most 1,024 items"),
        ("'fp16'", "'fp61'", "precision is fp32 or fp16 or bf16 or int8 or int4, not fp61"),
        ("'gfx90a'", "'gfx90x'", "unknown arch gfx90x"),
        ("'flat'", "'flta'", "unknown mode flta"),
        ("a_thread_lengths = [1, 4, 1, 1]", "a_thread_lengths = [1, 4, 1, 1", "lacks its closing"),
        ("a_thread_lengths = [1, 4, 1, 1]", "a_thread_lengths = [1, 4 1, 1]", "lacks a comma"),
        ("[1, 4, 1, 64]", "'[1, 4, 1, 64]'", r"not the text '\[1, 4, 1, 64]'; remove the quotes"),
        ("nxe = 1", 'nxe = "(0, 2)"', "nxe is a whole number, not the text .*; remove the quotes"),
        ("[igemm_gtc]\ndirection = 'fwd'", "[igemm_gtc]", "lacks direction"),
    ],
)
def test_an_error_has_its_line_and_cause(old, new, cause):
    with pytest.raises(BuildError, match=f"configs/k.config:{line_of(TEXT, old)}: .*{cause}"):
        read(TEXT.replace(old, new))


def test_all_errors_come_at_once_and_an_unknown_key_is_a_note():
    with pytest.raises(BuildError, match=r"(?s)precision is.*nxe is"):
        read(misa_text("gfx90a", [PLAIN | {"precision": 3}, PLAIN | {"nxe": "x"}]))
    assert "colour (configs/k.config:26)" in read(TEXT + "colour = 3").remark


@pytest.mark.parametrize("content", ["", "[codegen]\narch = 'gfx908'", "arch = 1", b"\x7fELF\0\1"])
def test_a_file_with_nothing_to_build_is_an_error(content):
    with pytest.raises(BuildError, match=r"configs/k\.config:1: "):
        read(content)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"wave_repeat_m": 3}, "no multiple of wave_tile_m x wave_step_m x wave_repeat_m = 48"),
        ({"tensor_a_thread_lengths": [1, 8, 1, 1]}, "the first two of .* span 32"),
        ({"tensor_b_thread_lengths": [1, 4, 2, 1]}, "the last two of .* span 128"),
        ({"tensor_b_thread_lengths": [1, 4, 1]}, "has 3 tensor_b_thread_lengths"),
        ({"wave_repeat_n": 1}, "for 256 threads, but its waves have 512"),
        (
            {"gemm_m_per_block": 512, "gemm_n_per_block": 256, "wave_step_m": 4, "wave_step_n": 2}
            | {"tensor_a_thread_lengths": [1, 4, 2, 1]}
            | {f"tensor_{tensor}_cluster_lengths": [1, 4, 1, 256] for tensor in "ab"},
            r"1,024 threads of \d+ VGPRs and 128 AGPRs each",
        ),
        ({"wave_tile_k": 5}, "16 x 16 x 5, for which fp16 has no MFMA"),
        ({"wave_step_m": 0}, "has 0 in wave_step_m"),
        ({"vector_store": -1}, "negative vector_store"),
    ],
)
def test_numbers_that_do_not_add_up_reject_only_their_section(changed, cause):
    good, bad = map(program_of, variants(PLAIN, PLAIN | changed))
    assert not isinstance(good, str)
    assert re.search(rf"{cause}.* \(configs/k.config:27\)$", bad)


@pytest.mark.parametrize("mode", ["flat", "seq"])
def test_a_section_for_an_unsupported_gpu_is_rejected_whatever_its_keys(mode):
    keys = {"gemm_m_per_block": [4, 8], "nxe": "any", "vector_stor": 1}
    (variant,) = variants(keys, arch="gfx900", mode=mode)
    assert re.search("is for gfx900.*supports only gfx906, ", program_of(variant))


def v4r1_text(*sections, mode="flat"):
    return misa_text("gfx906", sections, mode).replace("igemm_gtc", "v4r1_dynamic_kernel")


def test_a_v4r1_section_becomes_an_ordinary_tiling():
    good, bad = expand(read(v4r1_text(V4R1, V4R1 | {"e_per_block": 6})))
    assert good.id.startswith("v4r1_dynamic_kernel-fwd-nchw-fp32-32x64x8-")
    assert program_of(good).tiling.threads == 64
    assert "e_per_block = 6, which is no multiple" in program_of(bad)
    implementation = {"backend": "igemm", "targets": "gfx906", "tunables": V4R1}
    (same,) = expand(read(yaml.safe_dump({"implementations": {"v4r1": implementation}}), "yaml"))
    assert same.tunables == good.tunables


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("e_per_block = 8", "e_per_blok = 8", "did you mean e_per_block"),
        ("e_per_block = 8", "", "lacks e_per_block"),
        ("e_per_block = 8", "e_per_block = [8, 16]", "a list in e_per_block is for mode"),
        ("e_per_block = 8", "e_per_block = 'x'", "e_per_block is a whole number"),
    ],
)
def test_errors_in_a_v4r1_section(old, new, cause):
    with pytest.raises(BuildError, match=rf"configs/k.config:\d+: .*{cause}"):
        read(v4r1_text(V4R1).replace(old, new))


def test_a_v4r1_sequence_keeps_the_combinations_that_add_up():
    keys = {"micro_tile_m": 4, "micro_tile_n": [4, 8], "macro_tile_m": 32, "unroll_k": 8}
    keys |= {"macro_tile_n": [32, 64, 128], "block_size": 64, "lds_buffers": [1, 2]}
    tilings = [program_of(each).tiling for each in expand(read(v4r1_text(keys, mode="seq")))]
    assert {(each.b.block, each.threads) for each in tilings} == {(32, 64), (64, 64)}
    (nothing,) = expand(read(v4r1_text(keys | {"block_size": 192}, mode="seq")))
    assert "has no block that can be tiled" in program_of(nothing)


def test_narrow_output_may_be_set_for_a_whole_file():
    int8 = PLAIN | {"precision": "int8"}
    text = misa_text("gfx90a", [int8, int8 | {"narrow_output": 0}, PLAIN])
    stored = [each.types["Out"] for each in expand(read(text))]
    assert stored == ["int32", "int32", "float16"]
    text = text.replace("[codegen]", "[codegen]\nnarrow_output = 1")
    assert [each.types["Out"] for each in expand(read(text))] == ["int8", "int32", "float16"]


@pytest.mark.slow
def test_damaged_files_give_only_clear_errors():
    rng, outcomes = random.Random(0), set()
    pieces = [*"[](){},='\"#\n-0", "99999999999", "[codegen]", "'seq'", "options", ""]
    for _ in range(600):
        words = re.findall(r"\w+|\W", TEXT)
        for _ in range(rng.randint(1, 2)):
            words[rng.randrange(len(words))] = rng.choice(pieces)
        try:
            outcomes |= {type(program_of(v)).__name__ for v in expand(read("".join(words)))}
        except BuildError as error:
            assert re.match(r"configs/k.config:\d+: ", str(error))
            outcomes.add("error")
    assert outcomes == {"ConvProgram", "str", "error"}


def sequence(**keys):
    text = misa_text("gfx908", [BLOCKS | keys], "seq")
    return [variant.tunables for variant in expand(read(text.replace("': ", "' = ")))]


def clusters_lead(keys):
    spans = [(tensor, part) for tensor in "ab" for part in (slice(2), slice(2, 4))]
    return all(
        math.prod(keys[f"tensor_{tensor}_cluster_lengths"][part])
        >= math.prod(keys[f"tensor_{tensor}_thread_lengths"][part])
        for tensor, part in spans
    )


@pytest.mark.parametrize(
    ("option", "value", "holds"),
    [
        ("lmk", 4, lambda keys: keys["gemm_k_per_block"] >= 4 * keys["wave_tile_k"]),
        ("cgt", 1, clusters_lead),
        ("exv", 1, lambda keys: not keys["nxe"] or keys["tensor_b_thread_lengths"][3] == 1),
        ("bev", 1, lambda keys: keys["nxe"] or keys["tensor_b_thread_lengths"][3] <= keys["nxb"]),
    ],
)
def test_each_option_of_the_sequencer_drops_what_it_should(option, value, holds):
    every, kept = sequence(), sequence(options={option: value})
    assert 0 < len(kept) < len(every)
    assert [keys for keys in every if holds(keys)] == kept


def test_a_sequence_covers_its_blocks_and_keeps_to_its_lists():
    tilings = [tile(keys, "gfx908") for keys in sequence()]
    assert len({(t.a.block, t.b.block, t.depth) for t in tilings}) == 8
    listed = sequence(wave_tile_m=16, wave_tile_n=[16], nxe=1, gemm_k_global_split=[0, 1])
    keys = "wave_tile_m", "wave_tile_n", "nxe", "gemm_k_global_split"
    assert {tuple(map(each.get, keys)) for each in listed} == {(16, 16, 1, 0), (16, 16, 1, 1)}
    (nothing,) = variants(BLOCKS | {"gemm_m_per_block": 3}, mode="sequencer")
    assert "has no block that can be tiled" in program_of(nothing)
    with pytest.raises(BuildError, match="combinations; the limit is 20,000"):
        sequence(gemm_m_per_block=(1, 1000), gemm_n_per_block=(1, 1000))


def generated(top=None, **keys):
    implementation = {"backend": "igemm", "targets": "gfx90a", "tunables": PLAIN} | keys
    return yaml.safe_dump({"implementations": {"igemm": implementation}} | (top or {}))


def test_yaml_gives_what_a_section_does():
    assert names(generated(), "yaml") == names(TEXT)
    asked = generated(targets="gfx908", tunables=BLOCKS, sequence={"lmk": 4})
    assert [v.tunables for v in expand(read(asked, "yaml"))] == sequence(options={"lmk": 4})


def test_yaml_takes_lists_targets_and_constraints():
    tunables = PLAIN | {"precision": ["fp16", "bf16"], "nxe": [0, 1]}
    text = generated(
        targets=["gfx908", "gfx942"], tunables=tunables, constraints="nxe or T == 'f16'"
    )
    found = [(v.tunables["precision"], v.tunables["nxe"]) for v in expand(read(text, "yaml"))]
    assert sorted(found) == sorted([("fp16", 0), ("fp16", 1), ("bf16", 1)] * 2)


def test_a_constraint_sees_a_keys_default():
    tunables = [PLAIN, PLAIN | {"merge_e": 1}]
    (variant,) = expand(read(generated(tunables=tunables, constraints="merge_e == 0"), "yaml"))
    assert variant.tunables["merge_e"] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (generated({"inputs": {"x": "float32[n]"}}), "has no inputs"),
        (generated(tunables=PLAIN | {"nxee": 1}), "nxe"),
        (generated(constraints="nxee"), "unknown name nxee"),
        (generated(constraints="nxe == 0"), "no variant that meets"),
        (generated(sequence={"lkm": 1}), "lkm"),
        (generated(targets="sm_90"), "sm_90"),
    ],
    ids=range(6),
)
def test_errors_in_yaml(text, cause):
    with pytest.raises(BuildError, match=rf"configs/k.yaml:\d+: .*{cause}"):
        read(text, "yaml")


@needs_published
def test_every_published_section_is_a_variant():
    for path in PUBLISHED.glob("*.config"):
        found = list(expand(spec := read(path.read_bytes())))
        assert found and "unknown" not in spec.remark
        for each in found:
            assert not each.implementation.backend_options.rejection
            tile(each.tunables, each.target.name)
        if "nhwc_fp16" in path.name and "gfx90a" in path.name:
            assert len(found) == 110
