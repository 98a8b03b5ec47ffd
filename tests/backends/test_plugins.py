"""LLVM pass plugins, with a real pass."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from temp_project import DOUBLE_C

PASS = """\
#include <llvm/Passes/PassPlugin.h>
#include "factor.h"
using namespace llvm;

#ifndef FACTOR
static void add_passes(PassBuilder &) {}
#else
#include <llvm/IR/Constants.h>
#include <llvm/Passes/PassBuilder.h>

struct SetFactor : PassInfoMixin<SetFactor> {
    PreservedAnalyses run(Module &module, ModuleAnalysisManager &) {
        if (GlobalVariable *factor = module.getGlobalVariable("factor"))
            factor->setInitializer(ConstantFP::get(factor->getValueType(), FACTOR));
        return PreservedAnalyses::none();
    }
};

static void add_passes(PassBuilder &builder) {
    builder.registerPipelineStartEPCallback(
        [](ModulePassManager &passes, auto) { passes.addPass(SetFactor()); });
}
#endif

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
    return {LLVM_PLUGIN_API_VERSION, "set-factor", "1", add_passes};
}
"""
KERNEL = "float factor = 0;\n" + DOUBLE_C.replace("2 *", "factor *")


def has_llvm():
    if not shutil.which("clang") or not shutil.which("llvm-config"):
        return False
    headers = subprocess.check_output(["llvm-config", "--includedir"], text=True).strip()
    return os.path.exists(f"{headers}/llvm/Passes/PassPlugin.h")


@pytest.fixture
def plugged(project):
    project.write("kernels/passes/factor.cpp", PASS)
    project.write("kernels/passes/factor.h", "")
    keys = "plugins: passes/factor.cpp\n"
    project.kernel("one", KERNEL, keys=keys + "tunables: {a: [1, 2]}")
    project.kernel("two", KERNEL, keys=keys)
    return project


@pytest.mark.slow
@pytest.mark.skipif(not has_llvm(), reason="needs clang and llvm-dev")
def test_a_plugin_is_built_once_and_an_edit_rebuilds_its_users(plugged):
    plugged.run("compile")
    plugged.write("kernels/passes/factor.h", "#define FACTOR 2.0\n")
    output = plugged.run(env={"KERNMILL_DEBUG": "1"})
    assert output.count(" kernels/passes/factor.cpp ") == 1
    x = np.ones(3, np.float32)
    np.testing.assert_array_equal(plugged.load().one(x), 2 * x)
    plugged.write("kernels/passes/factor.h", "")
    assert "wanted" in plugged.fail()
    assert [row["status"] for row in plugged.report()] == ["failed"] * 3


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_another_compiler_is_one_clear_error(plugged):
    output = plugged.fail(env={"CC": "gcc"})
    assert "`plugins` need clang, not gcc" in output
    assert "apt-get install clang llvm-dev" in output or not os.path.exists("/etc/apt")
