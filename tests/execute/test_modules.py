"""Which of the modules that a reference imports are the user's own."""

import sys
import sysconfig
import venv

from support import CHECKOUT, run_python


def test_a_lent_site_packages_is_installed_and_an_editable_package_is_tracked(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    lent, editable = tmp_path / "other/site-packages", tmp_path / "mine/src"
    for folder, name in ((lent, "lent"), (editable, "editable")):
        folder.mkdir(parents=True)
        (folder / f"{name}.py").touch()
    folders = [lent, editable, CHECKOUT / "src", CHECKOUT / "runtime"]
    folders += [folder for folder in sys.path if folder.endswith("-packages")]
    site = sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"})
    with open(f"{site}/layers.pth", "w") as file:
        print(*folders, sep="\n", file=file)
    (tmp_path / "reference.py").write_text("import lent, editable\n")
    script = """
        import os, sys
        from kernmill.execute.tracking.modules import ProjectCode
        os.chdir(sys.argv[1])
        code = ProjectCode("reference.py")
        with code.running():
            code.load()
        print(*sorted(code.inputs().read), *{"lent", "editable"} & set(sys.modules))
    """
    in_the_venv = ("sh", "-c", f'shift; exec {tmp_path}/venv/bin/python "$@"', "sh")
    printed = run_python(script, tmp_path, prefix=in_the_venv).stdout.split()
    assert printed == ["mine/src/editable.py", "reference.py", "lent"]
