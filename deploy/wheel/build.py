"""build.py LIBRARIES DIST: builds on conda-forge's old glibc and libraries, and packs them in."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PLATFORM = "manylinux_2_17_x86_64"


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def add_inih(prefix: Path) -> None:
    """conda-forge has none. The system's archive calls only what the oldest glibc has."""
    for folder, name in (("include", "ini.h"), ("lib", "libinih.a")):
        source = run("pkg-config", f"--variable={folder}dir", "inih")
        shutil.copy(Path(source, name), prefix / folder)
    fields = f"Name: inih\nDescription: inih\nVersion: 1\nLibs: -L{prefix}/lib -linih\n"
    (prefix / "lib/pkgconfig/inih.pc").write_text(fields)


def rename_expat(prefix: Path) -> None:
    """auditwheel takes a library of the usual name to be on every system, and leaves it out."""
    lib, name = prefix / "lib", "libexpat-copyhold.so.1"
    shutil.copy(lib / "libexpat.so.1", lib / name)
    run(prefix / "bin/patchelf", "--set-soname", name, lib / name)
    (lib / "libexpat.so").unlink()
    (lib / "libexpat.so").symlink_to(name)


def gather_licences(prefix: Path, folder: Path) -> None:
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        texts = Path(package["extracted_package_dir"], "info", "licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / f"{package['name']}-{package['version']}")


def main(prefix: Path, dist: Path) -> None:
    add_inih(prefix)
    rename_expat(prefix)
    sysroot = prefix / "x86_64-conda-linux-gnu/sysroot"
    with tempfile.TemporaryDirectory() as scratch:
        gather_licences(prefix, Path(scratch, "licenses"))
        env = os.environ | {
            "CPPFLAGS": f"--sysroot={sysroot} -isystem {prefix}/include",
            "CFLAGS": os.environ.get("CFLAGS", "-O2"),
            "LDFLAGS": f"--sysroot={sysroot} -B{sysroot}/usr/lib64 -L{sysroot}/usr/lib64 -s "
            f"-Wl,-rpath,{prefix}/lib,-rpath-link,{sysroot}/lib64,--exclude-libs,libinih.a",
            "PKG_CONFIG_LIBDIR": f"{prefix}/lib/pkgconfig",
            "PKG_CONFIG_PATH": "",
            "ZOOKEEPER": "no",
            "COPYHOLD_BUNDLED_LICENSES": f"{scratch}/licenses",
        }
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", scratch, ".", env=env)
        (built,) = Path(scratch).glob("*.whl")
        env["PATH"] += f":{prefix}/bin"
        repair = "repair", "--only-plat", "--plat", PLATFORM
        run(sys.executable, "-m", "auditwheel", *repair, "-w", dist, built, env=env)
    print(*dist.glob("*.whl"), sep="\n")


main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
