"""What compilers read and do not list. Each kind has a kernel, and they share builds."""

import shutil
import subprocess

import pytest

from amd_samples import take
from cuda_kernels import DOUBLE, kernel, ptx
from kernmill.backends.tools.flag_files import FlagReader, split_response_file
from needs import needs_nvcc, needs_x86, needs_zig
from support import NO_GPU, REAL_CC
from temp_project import DOUBLE_C

SCALED = DOUBLE_C.replace("2 *", "F *")
FROM_ASSEMBLY = 'extern const char f[] __attribute__((visibility("hidden")));\n#define F f[0]\n'
FROM_A_LIBRARY = "int factor(void);\n#define F factor()\n"
EMBED = (
    '#define EMBED(name) __asm__(".data\\nf: .inc" "bin \\"" #name "\\"\\n.text") /* incbin */\n'
)


def assembly(text):
    return f'{FROM_ASSEMBLY}__asm__(".data\\nf: {text}\\n.text");\n'


@pytest.mark.slow
@needs_x86
def test_what_gcc_and_its_helpers_read(project):
    if "gcc version" not in subprocess.run([REAL_CC, "-v"], capture_output=True, text=True).stderr:
        pytest.skip("needs gcc")
    kernels = {
        "preprocessor": ("", "-Wp,@outer.rsp"),
        "assembler": (assembly(".byte VALUE"), "-Wa,--noexecstack,@as.rsp"),
        "linker": (FROM_A_LIBRARY, "-Wl,@ld.rsp"),
        "xlinker": (FROM_A_LIBRARY, "-Xlinker @ld.rsp"),
        "thin": (FROM_A_LIBRARY, "-Llib -lthin"),
        "shadowed": (FROM_A_LIBRARY, "-Learlier -Llib -ltwo"),
        "incbin": (FROM_ASSEMBLY + EMBED + "EMBED(byte.bin);\n", ""),
        # Fast math has it compiled and linked apart, and the seed makes equal objects.
        "lto": (assembly('.incbin \\"byte.bin\\"'), "-flto -ffast-math -frandom-seed=0"),
        "include": (assembly('.include \\"nested.s\\"'), "-Wa,-I,lib"),
        "macro": (assembly('\\n.macro m n\\n.incbin \\"\\\\n\\"\\n.endm\\nm byte.bin'), ""),
        "precompiled": ("", "-march=x86-64 -include pre.h"),
        "newly_precompiled": ("", "-march=x86-64 -include later.h"),
    }
    for name, (prelude, flags) in kernels.items():
        project.kernel(
            name, prelude + SCALED, top="shapes: [{n: 5}]", keys=f"flags: {flags.split()}"
        )

    def shell(command):
        subprocess.run(command.replace("CC", REAL_CC), shell=True, cwd=project.root, check=True)

    def lay_out(factor):
        project.write("inner file.rsp", f"-DF={factor}")
        project.write("as.rsp", f"--defsym VALUE={factor}")
        project.write("ld.rsp", f"{factor}.o")
        project.write("byte.bin", chr(factor))
        project.write("factor.c", f"int factor(void) {{ return {factor}; }}")
        project.write("made.h", f"#define F {factor}")
        shell(f"CC -fPIC -c factor.c -o {factor}.o && cp {factor}.o member.o")
        shell("CC -O3 -fPIC -march=x86-64 made.h -o pre.h.gch")

    lay_out(2)
    project.write("outer.rsp", "'@inner file.rsp'")
    project.write("lib/nested.s", '.incbin "byte.bin"')
    for name in ("pre.h", "later.h"):
        project.write(name, "#define F 2")
    shell("ar rcT lib/libthin.a member.o && ar rc lib/libtwo.a 2.o")
    project.run()
    assert project.work() == (0, 0)
    lay_out(3)
    shell("mkdir earlier && ar rc earlier/libtwo.a 3.o && cp pre.h.gch later.h.gch")
    project.fail()
    assert {row["kernel"] for row in project.report() if "are wrong" in row.get("reason", "")} == {
        *kernels
    }


@pytest.mark.slow
def test_what_a_wrapper_script_reads(project):
    """Each edit changes only what the linker is told, which no question to the compiler shows."""
    project.kernel(text=FROM_A_LIBRARY + SCALED, top="shapes: [{n: 5}]")
    for factor in (2, 3):
        project.write("factor.c", f"int factor(void) {{ return {factor}; }}")
        command = [REAL_CC, "-fPIC", "-c", "factor.c", "-o", f"{factor}.o"]
        subprocess.run(command, cwd=project.root, check=True)
    script = f"""\
        #!/bin/sh
        . "$(dirname "$0")/settings"
        echo "$@" >> log
        exec {REAL_CC} "$@" -Wl,${{OVERRIDE:-${{SOURCED:-$(cat tools/object)}}}}.o
    """
    project.write("tools/cc", script).chmod(0o755)
    project.write("tools/settings", "SOURCED=")
    project.write("tools/object", "2")
    project.env |= {"CC": "tools/cc"}
    project.run()
    assert project.work() == (0, 0)
    assert "are wrong" in project.fail(env={"OVERRIDE": "3"})
    project.write("tools/object", "3")
    assert "are wrong" in project.fail()
    project.write("tools/settings", "SOURCED=2")
    project.run()


@pytest.mark.slow
@pytest.mark.parametrize(
    "compiler, flags, outer, inner",
    [
        ("gcc", "-specs=options/outer", "%include <{}/options/inner>\n", "*cpp:\n+ -DF=2\n\n"),
        ("clang", "--config options/outer", "@inner", "-DF=2"),
    ],
    ids=["specs", "configuration"],
)
def test_files_that_a_drivers_options_include(project, compiler, flags, outer, inner):
    about = shutil.which(compiler) and subprocess.getoutput(f"{compiler} -v")
    if f"{compiler} version" not in (about or ""):
        pytest.skip(f"needs {compiler}")
    project.kernel(text=SCALED, top="shapes: [{n: 5}]", keys=f"flags: {flags.split()}")
    project.write("options/outer", outer.format(project.root))
    project.write("options/inner", inner)
    project.env["CC"] = compiler
    project.run()
    project.edit_unseen("options/inner", "2", "3")
    assert "are wrong" in project.fail()


def test_the_files_among_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("script", "specs", "out.map", "ptxas.txt", "header.h"):
        (tmp_path / name).touch()
    (tmp_path / "loop.rsp").write_text("@loop.rsp -Map out.map -T script @absent.rsp")
    words = "-Wl,-Map=out.map,@loop.rsp -specs=specs -include header.h -Xptxas=-optf,ptxas.txt"
    flags = FlagReader(words.split())
    assert sorted(flags.files()) == ["loop.rsp", "ptxas.txt", "script", "specs"]
    assert "absent.rsp" in flags.response_files
    assert split_response_file("a\\ b 'c \\' d'\n-D\"e f\"g") == ["a b", "c ' d", "-De fg"]


@pytest.mark.slow
@needs_nvcc
def test_the_host_compiler_and_response_files_of_cuda(project):
    project.env |= NO_GPU
    flags = ["-ccbin", "./host", "-Xcompiler", "@host.rsp"]
    kernel(project, DOUBLE.replace("2 *", "(FIRST + SECOND) *"), compiler="nvcc", flags=flags)
    project.write("host", f'#!/bin/sh\nexec {shutil.which("g++")} -DFIRST=1 "$@"').chmod(0o755)
    project.write("host.rsp", "-DSECOND=4")
    seen = set()
    for name, old, new in (("host", "", ""), ("host", "T=1", "T=2"), ("host.rsp", "4", "5")):
        project.edit_unseen(name, old, new)
        project.run()
        seen.add(ptx(project))
    assert len(seen) == 3


@needs_zig
def test_a_response_file_of_amd_assembly(project):
    take(project, "saxpy").edit(
        "configs/saxpy.yaml", "    backend:", "    flags: ['@a.rsp']\n    backend:"
    )
    source = (project / "kernels/saxpy.s.j2").read_text()
    project.write("kernels/saxpy.s.j2", f'.if STOP\n.error "stopped"\n.endif\n{source}')
    project.write("a.rsp", "-Wa,@b.rsp")
    project.write("b.rsp", "-defsym STOP=0")
    project.run("compile")
    project.edit_unseen("b.rsp", "0", "1")
    assert "stopped" in project.fail("compile")
