"""What CMake and pkg-config find a library by. Both work wherever the folder is moved."""

import re

from ..metadata import Metadata

SYSTEM_LIBRARIES = ("-lm", "-ldl", "-lpthread")
_CMAKE = """\
# Written by kernmill. It defines the targets {name}::shared and {name}::static, and
# {name}::{name}, which is the first.
if(NOT TARGET {name}::shared)
  get_filename_component(_{name}_top "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
  add_library({name}::shared SHARED IMPORTED)
  set_target_properties({name}::shared PROPERTIES
    IMPORTED_LOCATION "${{_{name}_top}}/lib/lib{name}.so"
    IMPORTED_SONAME lib{name}.so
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
prefix=${{pcfiledir}}/../..

Name: {name}
Description: {summary}
Version: {version}
Cflags: -I${{prefix}}/include
Libs: -L${{prefix}}/lib -l{name}
Libs.private: {libraries}
"""


def packages(about: Metadata) -> dict[str, bytes]:
    name, summary = (
        about.package,
        re.sub(r"[$#\\]", " ", about.summary) or "Kernels built by kernmill",
    )
    numbers = re.findall(r"\d+(?:\.\d+)*", about.version.rpartition("!")[2])[0]
    texts = {
        f"lib/cmake/{name}/{name}-config.cmake": _CMAKE.format(
            name=name, libraries=";".join(SYSTEM_LIBRARIES)
        ),
        f"lib/cmake/{name}/{name}-config-version.cmake": _CMAKE_VERSION.format(version=numbers),
        f"lib/pkgconfig/{name}.pc": _PKG_CONFIG.format(
            name=name, summary=summary, version=about.version, libraries=" ".join(SYSTEM_LIBRARIES)
        ),
    }
    return {path: text.encode() for path, text in texts.items()}
