"""Builds the library and the two programs with make, and puts them in the wheel."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libcopyhold.so.0"
PROGRAMS = ("copyhold", "copyhold-server")

# The packages that supply each tool and each pkg-config module: Debian's, then Fedora's.
TOOLS = {
    "cc": ("gcc libc6-dev", "gcc"),
    "make": ("make", "make"),
    "pkg-config": ("pkg-config", "pkgconf-pkg-config"),
    "protoc-c": ("protobuf-c-compiler", "protobuf-c-compiler"),
}
MODULES = {
    "expat": ("libexpat1-dev", "expat-devel"),
    "inih": ("libinih-dev", "inih-devel"),
    "jansson": ("libjansson-dev", "jansson-devel"),
    "libcurl": ("libcurl4-openssl-dev", "libcurl-devel"),
    "libisal": ("libisal-dev", "isa-l-devel"),
    "libmicrohttpd": ("libmicrohttpd-dev", "libmicrohttpd-devel"),
    "libprotobuf-c": ("libprotobuf-c-dev", "protobuf-c-devel"),
    "libuv": ("libuv1-dev", "libuv-devel"),
    "openssl": ("libssl-dev", "openssl-devel"),
    "sqlite3": ("libsqlite3-dev", "sqlite-devel"),
}


def make(root: str, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
    # Not the flags of a make that is running pip; and a new compiler's warning is no error here.
    env = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "CI")}
    command = ["make", "--no-print-directory", *arguments]
    return subprocess.run(command, cwd=root, env=env, text=True, **options)


def has_tool(tool: str) -> bool:
    if tool == "cc":
        tool = shlex.split(os.environ.get("CC") or tool)[0]
    return shutil.which(tool) is not None


def missing_modules(root: str) -> list[str]:
    if not (has_tool("make") and has_tool("pkg-config")):
        return list(MODULES)
    rule = "--eval=modules: ; @echo $(sort $(SERVER_PACKAGES) $(CLIENT_PACKAGES))"
    modules = make(root, rule, "modules", stdout=subprocess.PIPE, check=True).stdout.split()
    return [name for name in modules if subprocess.run(["pkg-config", "--exists", name]).returncode]


def check_prerequisites(root: str) -> None:
    missing = [tool for tool in TOOLS if not has_tool(tool)] + missing_modules(root)
    if not missing:
        return
    packages = ((TOOLS | MODULES).get(name, (f"{name}-dev", f"{name}-devel")) for name in missing)
    debian, fedora = (" ".join(names) for names in zip(*packages))
    raise SystemExit(
        f"Copyhold is written in C, and its build cannot find {', '.join(missing)}.\n"
        f"  On Debian or Ubuntu:  sudo apt-get install {debian}\n"
        f"  On Fedora:            sudo dnf install {fedora}\n"
        "If you have the libraries elsewhere, as in a conda environment, set PKG_CONFIG_PATH."
    )


class NativeBuild(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_prerequisites(self.root)
        self._scratch = tempfile.TemporaryDirectory(prefix="copyhold-build-")
        # An editable install finds its library where a checkout has it.
        is_editable = version == "editable"
        build = "build" if is_editable else self._scratch.name
        jobs = len(os.sched_getaffinity(0))
        if make(self.root, f"-j{jobs}", f"BUILD={build}", "programs").returncode:
            raise SystemExit("The C build failed, as shown above.")

        built = Path(self.root, build)
        build_data["shared_scripts"] = {str(built / "bin" / name): name for name in PROGRAMS}
        if not is_editable:
            library = (built / "lib" / LIBRARY).resolve()
            build_data["force_include"][str(library)] = f"copyhold/_native/{LIBRARY}"
        if licences := os.environ.get("COPYHOLD_BUNDLED_LICENSES"):  # From `make wheel`.
            build_data["force_include"][licences] = "copyhold/_native/licenses"
        # ctypes needs no particular Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
