"""Files are UTF-8, and one in another encoding is named along with the cause."""

import pytest

from kernmill.config.loading import load_tree
from kernmill.errors import BuildError
from kernmill.util.text import decode, decode_file, encode

TEXT = "a: 1\nb: 2  # caf\xe9\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_utf_8_is_read_with_any_line_ending(encoding, newline):
    assert decode_file("f", TEXT.replace("\n", newline).encode(encoding)) == TEXT


@pytest.mark.parametrize("read", [decode_file, load_tree])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("cp1252"), "f:2: the file is not UTF-8 text .it has the byte 0xe9"),
        (b"\xef\xbb\xbf" + TEXT.encode("cp1252"), "f:2: .* the byte 0xe9"),
        ("a: 1\n".encode("utf-16-le"), "f:1: .* as UTF-16 does.; save it as UTF-8"),
        (TEXT.encode("utf-32"), "f:1: the file is not UTF-8 text"),
    ],
)
def test_another_encoding_is_an_error(read, content, message):
    with pytest.raises(BuildError, match=message):
        read("f", content)


def test_a_control_character_in_yaml_is_named_with_its_line():
    with pytest.raises(BuildError, match=r"f:3: YAML does not allow the character '\\x1b'"):
        load_tree("f", f"{TEXT}c: \x1b\n".encode())


def test_a_tools_output_keeps_its_bytes():
    assert encode(decode(b"caf\xe9")) == b"caf\xe9"


@pytest.mark.parametrize("path", ["kernels/double/loop.c.j2", "kernels/double/part.j2"])
def test_a_build_names_a_template_in_another_encoding(project, path):
    project.kernel(text='{% include "part.j2" %}')
    (project / path).write_bytes(b"\n// caf\xe9\n")
    assert project.fail().count(f"{path}:2: the file is not UTF-8 text") == 1


def test_a_reference_in_another_encoding_must_declare_it(project):
    project.kernel()
    path = project / "kernels/double/reference.py"
    path.write_bytes(content := path.read_bytes() + b"# caf\xe9\n")
    assert "kernels/double/reference.py:3: the file is not UTF-8 text" in project.fail()
    path.write_bytes(b"# coding: latin-1\n" + content)
    project.run()
