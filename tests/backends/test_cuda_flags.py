"""Users' flags, translated for nvcc and NVRTC."""

from kernmill.backends.cuda.flags import expand_option_files, for_nvcc, for_nvrtc


def test_flags_as_each_compiler_needs_them():
    words = "-O3 -fPIC -gencode arch=compute_80,code=sm_80 -I inc -DA=1 --use_fast_math -lineinfo"
    words += " -lcublas -Wl,-z,defs -Xptxas -O2 -Werror -march=native --expt-relaxed-constexpr"
    assert " ".join(for_nvcc(words.split())) == (
        "-O3 -Xcompiler=-fPIC -I=inc -D=A=1 --use_fast_math -lineinfo -Xptxas=-O2 "
        "-Werror=all-warnings -Xcompiler=-march=native --expt-relaxed-constexpr"
    )
    assert " ".join(for_nvrtc(words.split())) == (
        "-Iinc -DA=1 --use_fast_math -lineinfo --ptxas-options=-O2"
    )


def test_flags_as_cmake_writes_them():
    words = "-MD -MT a.o -MF a.d -c -o a.o -rdc=true -std=gnu++11 -Werror=return-type --ftz true"
    files = {"all.rsp": "-I 'a b,c' -Xptxas -v,-O2"}
    flags = expand_option_files([*words.split(), "--options-file", "all.rsp"], files.__getitem__)
    assert for_nvcc(flags)[:3] == ["-std=c++14", "-Xcompiler=-Werror=return-type", "-ftz=true"]
    assert for_nvrtc(flags) == [
        *("-std=c++14", "-ftz=true", "-Ia b", "-Ic"),
        *("--ptxas-options=-v", "--ptxas-options=-O2"),
    ]
