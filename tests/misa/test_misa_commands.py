"""`kernmill misa` and the driver, as MISA's users run them: in a folder that is no project."""

import importlib.metadata
import json
import re
import shlex
import subprocess

import numpy as np
import pytest

from amd import launch, link
from kernmill.emulator.code_object import CodeObject
from kernmill.emulator.program import Program
from kernmill.errors import BuildError
from kernmill.misa.commands import COMMANDS
from kernmill.misa.commands.environment import read_environment
from kernmill.misa.commands.flags import parse_driver_options
from kernmill.misa.generator.problems import ConvProblem
from kernmill.misa.generator.reference import convolve
from kernmill_runtime.expressions import parse
from needs import needs_zig
from random_tilings import PLAIN, misa_text
from support import CHECKOUT, tree

SECTIONS = [
    PLAIN,
    PLAIN | {"nxe": 0},
    PLAIN | {"direction": "wrw", "gemm_k_global_split": 1},
    PLAIN | {"wave_repeat_m": 3},
]
SMALL = shlex.split("-n 2 -c 8 -H 7 -W 6 -k 16 -p 1 -u 2 -j 2 -g 2 --in_layout NHWC")


@pytest.fixture
def folder(project):
    for name in ("dodo.py", "pyproject.toml"):
        (project / name).unlink()
    project.write("convs.config", misa_text("gfx90a", SECTIONS))
    return project


def kernmill(folder, *arguments, succeeds=True, **options):
    return folder.run(*arguments, program="kernmill", succeeds=succeeds, **options)


def misa(folder, *arguments, **options):
    return kernmill(folder, "misa", "convs.config", *arguments, **options)


def conv(folder, *arguments, command="convfp16", **options):
    return kernmill(folder, command, "--config", "convs.config", *arguments, **options)


def index(folder, name="out"):
    (path,) = (folder / name).glob("*.json")
    return json.loads(path.read_text())


@pytest.mark.slow
@needs_zig
def test_the_list_has_all_that_a_host_needs_to_launch(folder):
    output = misa(folder, "-output")
    assert len(re.findall(r"(?m)^(?: +[\d.]+){6}  emulated  ", output)) == 3
    assert "3 variants in out, and 1 left out" in output
    listed = index(folder)
    assert json.loads((folder / "tunable_parameter_list.json").read_text()) == listed
    assert [each["status"] for each in listed["variants"]] == ["ok"] * 3 + ["rejected"]
    split, problem = listed["variants"][2], ConvProblem(3, 9, 8, 4, 8, 3, 2, padding=1)
    program, sizes = (
        Program((folder / "out" / split["code_object"]).read_bytes()),
        problem.sizes,
    )
    assert len(program.code.kernels) == 5
    x, y = (np.random.default_rng(0).integers(-3, 4, s) for s in ((3, 9, 8, 4), (3, 9, 7, 8)))
    tensors = {"x": x.astype("f2"), "y": y.astype("f2"), "weight": np.ones((8, 3, 2, 4), "f2")}
    tensors["sums"] = np.ones((8, 3, 2, 4), "f4")
    assert all(parse(guard)(sizes) for guard in split["guards"])
    for each in split["launches"]:
        pairs = ((argument["type"], argument["value"]) for argument in each["arguments"])
        values = [
            tensors[v] if t == "pointer" else np.dtype(t).type(parse(v)(sizes)) for t, v in pairs
        ]
        grid = [parse(axis)(sizes) for axis in each["grid"]]
        launch(program, each["symbol"], grid, each["threads"], *values)
    assert np.array_equal(tensors["weight"], convolve("wrw", "nhwc", problem, x, y))


@needs_zig
def test_the_rows_initialise_a_c_array(folder):
    misa(folder, "--no-verify", "-output", "lists/rows.h")
    source = """
        #include <stdio.h>
        enum { miopenHalf = 7 };
        struct { char *direction, *layout; int type, numbers[18], ta[4], ca[4], tb[4], cb[4]; }
        rows[] = {
        #include "lists/rows.h"
        };
        int main(void) {
            for (int i = 0; i < sizeof rows / sizeof *rows; i++)
                printf("%s %d %d %d %d,", rows[i].direction, rows[i].type, rows[i].numbers[1],
                       rows[i].numbers[14], rows[i].cb[3]);
        }
    """
    folder.write("rows.c", source)
    printed = subprocess.check_output("cc -Werror rows.c && ./a.out", shell=True, cwd=folder.root)
    assert printed == b"fwd 7 1 0 64,fwd 7 0 0 64,wrw 7 1 1 64,"
    assert {each.get("evidence") for each in index(folder)["variants"]} == {"compiled", None}


@pytest.mark.slow
@needs_zig
def test_only_what_changed_is_written_and_only_its_own_files_go(folder):
    folder.write("built/mine.s", "mine")
    misa(folder, "-d", "built")
    assert "0 files changed" in misa(folder, "-d", "built")
    misa(folder, "-d", "built", "--split_kernel")
    objects = sorted((folder / "built").glob("*.hsaco"))
    assert len(objects) == 3 and len(list((folder / "built").glob("*.s"))) == 4
    assert all(path.stem in CodeObject(path.read_bytes()).kernels for path in objects)
    folder.edit("convs.config", "nxe = 0", "nxe = 0\nvector_store = 2")
    assert "3 files changed" in misa(folder, "-d", "built", "-s")
    assert len(list((folder / "built").glob("*.hsaco"))) == 3
    before = tree(folder / "built")
    folder.edit("convs.config", "nxe = 0", "nxe = o")
    assert "convs.config:46: nxe is a whole number" in misa(folder, "-d", "built", succeeds=False)
    assert tree(folder / "built") == before and before["mine.s"] == b"mine"


@needs_zig
def test_other_targets(folder):
    folder.write("convs.config", misa_text("gfx90a", [PLAIN | {"hue": 1}, SECTIONS[3]]))
    assert "no effect: hue" in misa(folder, "--no-verify", "--targets", "gfx908,gfx942")
    objects = {path.stem[-6:]: path.read_bytes() for path in (folder / "out").glob("*.hsaco")}
    assert [CodeObject(objects[name]).architecture for name in ("gfx908", "gfx942")] == sorted(
        objects
    )


@pytest.mark.slow
@needs_zig
def test_a_file_that_no_export_wrote_is_not_replaced(folder):
    for name in ("out/convs.s", "tunable_parameter_list.json"):
        mine = folder.write(name, "mine")
        output = misa(folder, "--no-verify", "-output", succeeds=False)
        assert f"{name} was not written by kernmill misa" in output
        assert mine.read_text() == "mine"
        mine.unlink()
    for text in ("nxe = 0", "nxe = 1"):
        folder.edit("convs.config", "nxe = 0", text)
        misa(folder, "--no-verify", "-output")


def test_nothing_is_written_over_the_config(folder):
    assert "would replace" in misa(folder, "-output", "convs.config", succeeds=False)
    assert "is no folder" in misa(folder, "-d", "convs.config", succeeds=False)
    assert "is no folder" in misa(folder, "-d", "", succeeds=False)
    assert "so it cannot be out/convs.s" in misa(folder, "-output", "out/convs.s", succeeds=False)
    assert (folder / "convs.config").read_text() == misa_text("gfx90a", SECTIONS)


@pytest.mark.slow
@needs_zig
def test_the_driver_runs_what_applies_and_prints_no_time(folder):
    output = conv(folder, *SMALL, "-t", "1")
    assert "fwd: 1 of 3 variants can run it" in output and "1 need `r == s" in output
    assert "2 variants ran: 2 passed, 0 failed" in output
    assert "times come only from a GPU" in output and "cost:" not in output
    assert re.search(r"(?m)^\[fwd: 0] km_igemm_fwd_\w+_ex1_\w+, emulated:gfx90a, valid:y$", output)
    assert re.search(r"(?m)^\[fwd: 1] km_igemm_fwd_\w+_ex0_\w+, not applicable$", output)
    assert "none was checked" in conv(folder, *SMALL, "-V", "0", "-F", "4")
    assert "no variant serves bwd" in conv(folder, *SMALL, "-F", "3", succeeds=False)
    assert "`convfp16 --in_layout NHWC`" in conv(folder, *SMALL, command="conv", succeeds=False)
    assert "try a smaller -n" in conv(folder, *SMALL, "-n", "1000000", succeeds=False)


@pytest.mark.slow
@needs_zig
def test_the_driver_fails_a_wrong_result(folder):
    """Sums in float32 miss a tolerance of 1e-9."""
    tunables = PLAIN | {"precision": "fp32", "wave_tile_k": 4}
    implementation = {"backend": "igemm", "targets": "gfx90a", "tunables": tunables}
    config = {"tolerance": {"atol": 1e-9}, "implementations": {"strict": implementation}}
    folder.write("strict.yaml", json.dumps(config))
    output = kernmill(folder, "conv", "--config", "strict.yaml", *SMALL, succeeds=False)
    assert "valid:n" in output and "are wrong" in output and "0 passed, 1 failed" in output
    assert "nothing in out was changed" in kernmill(folder, "misa", "strict.yaml", succeeds=False)
    assert not (folder / "out").exists()


@pytest.mark.slow
@needs_zig
def test_the_guides_commands(folder):
    folder.write("igemm_fwd.config", (CHECKOUT / "configs/igemm_fwd.config").read_text())
    commands = re.findall(r"(?m)^\$ (.*)", (CHECKOUT / "docs/misa.md").read_text())
    generating, driving = map(shlex.split, commands)
    kernmill(folder, *generating[1:])
    printed = subprocess.check_output(driving, cwd=folder.root, env=folder.env, text=True)
    assert "2 passed" in printed
    done = subprocess.run([driving[0], "clean"], cwd=folder.root, capture_output=True, text=True)
    assert done.returncode == 2 and "one of conv, convfp16" in done.stderr


@pytest.mark.slow
@needs_zig
def test_the_librarys_configs_serve_any_convolution(project):
    kernmill(project, "add", "igemm_fwd", "igemm_bwd", "igemm_wrw")
    assert "9 emulated" in project.run()
    odd = shlex.split("-n 3 -c 3 -H 13 -W 9 -k 5 -y 5 -x 2 -p 4 -u 3 -v 2 -l 2 -I NHWC -F 7")
    assert "3 variants ran: 3 passed" in kernmill(project, "convfp16", *odd)


def test_a_line_of_miopens_log():
    line = (
        "-n 16 -c 12 -H 28 -W 27 -k 24 -y 3 -x 2 -p 1 -q 0 -u 2 -v 3 -l 4 -j 5 --in_layout NHWC "
        "--fil_layout NHWC --out_layout NHWC -m conv -g 3 -F 6 -t 1 -i 7 -V 0"
    )
    order = parse_driver_options("convbfp16", line.split())
    assert order.problem == ConvProblem(16, 28, 27, 4, 24, 3, 2, 2, 3, 1, 0, 4, 5, 3)
    assert order[1:7] == ("bf16", "nhwc", ["bwd", "wrw"], True, False, 7)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-n 0", "-n takes 1 to"),
        ("-c 8 -g 3", "-c 8 cannot be shared"),
        ("-H 2", "larger than the padded image"),
        ("--in_layout NHWC --out_layout NCHW", "one layout"),
        ("--in_layout NHWC --fil_layout CHWNC", "one layout"),
    ],
)
def test_problems_that_are_none(line, cause):
    with pytest.raises(BuildError, match=cause):
        parse_driver_options("conv", line.split())


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("convfp16x8", ("fp16", "nchwc_kcyxc", 8)),
        ("convint4 -f CHWNC", ("int4", "nchwc_cyxkc", None)),
        ("convint8x16 -I NCHWC -f CHWNC -O NCHWC", ("int8", "nchwc_cyxkc", 16)),
        ("convint8 -I nchwc", ("int8", "nchwc_kcyxc", None)),
        ("convint8", ("int8", "nchw", None)),
    ],
)
def test_a_command_gives_the_precision_and_the_vector(line, meaning):
    command, *flags = line.split()
    options = parse_driver_options(command, flags)
    assert (options.precision, options.layout, options.vector_c) == meaning


def test_every_command_is_installed_and_a_vector_needs_nchwc():
    assert COMMANDS.keys() <= importlib.metadata.entry_points(group="kernmill.commands").names
    with pytest.raises(BuildError, match="convfp16x4 is only for --in_layout NCHWC"):
        parse_driver_options("convfp16x4", ["-I", "NHWC"])


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (
            {"IGEMM_REPEAT": "4", "IGEMM_MODE": "1", "IGEMM_HSACO": "a"},
            "IGEMM_REPEAT is not supported: -i .*\n.*unset IGEMM_MODE IGEMM_REPEAT$",
        ),
        ({"IGEMM_HSACCO": "a"}, "IGEMM_HSACCO is not supported: .*takes only IGEMM_HSACO, "),
        ({"IGEMM_BENCH_CSV": "yes"}, "IGEMM_BENCH_CSV is a whole number of at least 0, not 'yes'"),
        ({"IGEMM_SCLK_MHZ": "0"}, "IGEMM_SCLK_MHZ is a whole number of at least 1"),
    ],
)
def test_variables_that_are_refused(variables, cause):
    with pytest.raises(BuildError, match=cause):
        read_environment(variables)


def test_misas_defaults_ask_for_nothing():
    defaults = {"IGEMM_RUN_ONLY_KERNEL": "off", "IGEMM_MAX_MPB": "-1", "IGEMM_BENCH_CSV": "0"}
    assert not any(read_environment(defaults | {"IGEMM_REPEAT": "", "PATH": "/"}))


def driver(folder, *arguments, **variables):
    command = ["out/conv_driver.exe", "convfp16", *SMALL, *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=folder.root, env=folder.env | variables, **options)
    return done.returncode, done.stdout


@pytest.mark.slow
@needs_zig
def test_the_driver_runs_the_code_object_that_it_is_given(folder):
    misa(folder, "--no-verify")
    status, output = driver(folder, IGEMM_HSACO="out/none.hsaco")
    assert status == 2 and "IGEMM_HSACO: out/none.hsaco" in output and "valid" not in output
    assert "cannot read the code object" in driver(folder, IGEMM_HSACO="out/convs.s")[1]

    exported, source = folder / "out/convs.hsaco", (folder / "out/convs.s").read_text()
    exported.rename(folder / "right.hsaco")
    assert "there is no out/convs.hsaco" in driver(folder)[1]
    exported.write_bytes(link(source.replace("v_cvt_f16_f32", "v_mov_b32"), "gfx90a").code.content)
    status, output = driver(folder, "-F", "1")
    assert status == 1 and "valid:n" in output
    status, output = driver(folder, IGEMM_HSACO="right.hsaco")
    assert status == 0 and "2 passed" in output

    folder.write("other.config", misa_text("gfx90a", [PLAIN | {"vector_store": 2}]))
    variables = {"IGEMM_HSACO": "right.hsaco", "IGEMM_CONFIG_FILE": "other.config"}
    assert re.search(r"right.hsaco has no kernel km_\w+_vs2", driver(folder, **variables)[1])
    assert "is not built for gfx942" in driver(folder, "--targets", "gfx942", **variables)[1]


@pytest.mark.slow
@needs_zig
def test_variables_choose_the_kernel_and_write_the_csv(folder):
    misa(folder, "--no-verify", "-s")
    symbol = index(folder)["variants"][2]["code_object"].removesuffix(".hsaco")
    by_misa = re.sub("_c[ab]", "_", symbol.replace("km_igemm_wrw", "igemm_wrw_gtcx2"))
    for name in (symbol, by_misa):
        status, output = driver(folder, IGEMM_RUN_ONLY_KERNEL=name)
        assert status == 0 and re.findall(r"(?m)^\[.*] (\w+)", output) == [symbol]
    assert "no kernel is named km" in driver(folder, IGEMM_RUN_ONLY_KERNEL=symbol[:-20])[1]
    assert "gemm_k_per_block of at most 8" in driver(folder, IGEMM_MAX_KPB="8")[1]

    folder.write("bench_model.csv", "earlier\n")
    variables = {"IGEMM_BENCH_CSV": "1", "IGEMM_LOG_FASTEST_CONFIG": "1", "IGEMM_MAX_KPB": "16"}
    status, output = driver(folder, "-F", "1", **variables)
    assert status == 0 and "ho:4, wo:2, group:2\n  fastest: no kernel was timed" in output
    earlier, row = (folder / "bench_model.csv").read_text().splitlines()
    figures, _, line = row.rpartition(",")
    assert (earlier, figures) == ("earlier", "2,8,7,6,16,3,3,1,0,2,1,1,2,2,0.00,,,,")
    command, *flags = line.split()
    wanted = parse_driver_options("convfp16", [*SMALL, "-F", "1"])
    assert parse_driver_options(command, flags) == wanted


def test_a_file_whose_every_section_is_rejected_fails(folder):
    folder.write("convs.config", misa_text("gfx90a", SECTIONS[3:]))
    output = misa(folder, succeeds=False)
    assert "no multiple of" in output and "every variant of convs.config is rejected" in output
    assert not (folder / "out").exists()


@needs_zig
def test_such_a_file_fails_every_build_of_a_project(project):
    project.write("configs/convs.config", misa_text("gfx90a", SECTIONS[3:]))
    for _ in range(2):  # the second build finds a stamp
        output = project.run(succeeds=False)
        assert "convs.config: every variant is rejected; the first has a gemm_m_per" in output
    implementation = {"backend": "igemm", "targets": ["gfx906", "gfx90a"], "tunables": PLAIN}
    (project / "configs/convs.config").unlink()
    project.write("configs/convs.yaml", json.dumps({"implementations": {"both": implementation}}))
    assert "1 rejected" in project.run("targets=gfx906")


@pytest.mark.slow
@needs_zig
def test_an_export_with_nothing_to_do_loads_no_generator_and_is_never_stale(folder):
    def is_a_no_op(*flags):
        variables = {"PYTHONPROFILEIMPORTTIME": "1"}
        output = misa(folder, *flags, cold=True, env=variables)
        imported = re.findall(r"(?m)^import time:.*\| +(\S+)$", output)
        assert "kernmill.misa.commands.export" in imported
        return not {"numpy", "yaml", "jinja2", "kernmill.misa.generator"} & set(imported)

    flags = "--no-verify", "-output"
    first, exported = misa(folder, *flags, cold=True), tree(folder / "out")
    assert misa(folder, *flags, cold=True) == first.replace("4 files changed", "0 files changed")
    assert is_a_no_op(*flags)
    (folder / "out/convs.hsaco").write_bytes(exported["convs.hsaco"][::-1])
    assert not is_a_no_op(*flags) and tree(folder / "out") == exported
    (folder / "tunable_parameter_list.txt").unlink()
    assert not is_a_no_op(*flags) and (folder / "tunable_parameter_list.txt").exists()
    folder.edit("convs.config", "nxe = 0", "nxe = 0\nvector_store = 2")
    assert not is_a_no_op(*flags) and "_vs2" in (folder / "out/convs.s").read_text()
    assert not is_a_no_op() and index(folder)["variants"][0]["evidence"] == "emulated"
    assert driver(folder, "-F", "1")[0] == 0
    assert is_a_no_op()
