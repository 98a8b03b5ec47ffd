"""The library's CMake and pkg-config files. They use relative paths, so the folder can move."""

import re

from ...util.text import encode
from ..metadata import Metadata

SYSTEM_LIBRARIES = ("-lm", "-ldl", "-lpthread")
_CMAKE = """\
# Written by kernmill. It defines the targets {name}::shared and {name}::static, and
# {name}::{name}, which is the first.
if(NOT TARGET {name}::shared)
  get_filename_component(_{name}_top "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
  add_library({name}::shared SHARED IMPORTED)
  set_target_properties({name}::shared PROPERTIES
    IMPORTED_LOCATION "${{_{name}_top}}/lib/{soname}"
    IMPORTED_SONAME {soname}
    INTERFACE_INCLUDE_DIRECTORIES "${{_{name}_top}}/include")
  add_library({name}::static STATIC IMPORTED)
  set_target_properties({name}::static PROPERTIES
    IMPORTED_LOCATION "${{_{name}_top}}/lib/lib{name}.a"
    INTERFACE_INCLUDE_DIRECTORIES "${{_{name}_top}}/include"
    INTERFACE_LINK_LIBRARIES "{libraries}")
  add_library({name}::{name} INTERFACE IMPORTED)
  set_target_properties({name}::{name} PROPERTIES INTERFACE_LINK_LIBRARIES {name}::shared)
  unset(_{name}_top)
endif()
"""
_CMAKE_VERSION = """\
set(PACKAGE_VERSION {version})
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
"""
_PKG_CONFIG = """\
prefix={prefix}

Name: {name}
Description: {summary}
Version: {version}
Cflags: -I${{prefix}}/include
Libs: -L${{prefix}}/lib -l{name}
Libs.private: {libraries}
"""


def _prefix(folder: str) -> str:
    """pkg-config puts its file's folder into the flags before it splits them as a shell would, and
    escapes only the spaces. No spelling of the flags survives each other character that a shell
    treats specially, so a folder that has one is written out."""
    if not re.search(r"""['"\\\t\v\f]|\$\{""", folder) or re.search(r"[\n\r]", folder):
        return "${pcfiledir}/../.."
    return re.sub(r"""(['"\\#{ \t\v\f])""", r"\\\1", folder)


def package_configs(about: Metadata, soname: str, folder: str) -> dict[str, bytes]:
    """`folder` is where the library is written to."""
    name = about.package
    summary = re.sub(r"[$#\\]", " ", about.summary) or "Kernels built by kernmill"
    numbers = re.findall(r"\d+(?:\.\d+)*", about.version.rpartition("!")[2])[0]
    values = {"name": name, "soname": soname, "summary": summary, "prefix": _prefix(folder)}
    cmake = f"lib/cmake/{name}/{name}-config"
    texts = {
        f"{cmake}.cmake": _CMAKE.format(**values, libraries=";".join(SYSTEM_LIBRARIES)),
        f"{cmake}-version.cmake": _CMAKE_VERSION.format(version=numbers),
        f"lib/pkgconfig/{name}.pc": _PKG_CONFIG.format(
            **values, version=about.version, libraries=" ".join(SYSTEM_LIBRARIES)
        ),
    }
    return {path: encode(text) for path, text in texts.items()}
