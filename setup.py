"""Builds one extension for each .pyx file. The metadata is in pyproject.toml."""

import os
import re
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("tflite_cy")
GENERATED = Path("build/cython")
# Each of these extensions is linked with the C files in its folder.
KERNELS = PACKAGE / "_optimize/nodes/host.pyx"
GUARD = PACKAGE / "_guard/sites.pyx"
# This one is linked with the engine's too.
DELEGATE = PACKAGE / "_optimize/engine/native.pyx"
ENGINE = PACKAGE / "_engine"
BOXES = PACKAGE / "tasks/_boxes.pyx"
# Only plugins need it, so the build goes on without a C++ compiler.
CATCHING = PACKAGE / "_runtime/catching.pyx"
C_OWNERS = {
    PACKAGE / "_system/cpu.pyx",
    PACKAGE / "_library/library.pyx",
    PACKAGE / "_quantize/functions.pyx",
    PACKAGE / "_frames/resampler.pyx",
    KERNELS,
    GUARD,
    BOXES,
    DELEGATE,
    CATCHING,
}

# Quantization must give the same bits on every CPU: no fast-math and no fused multiply-add.
if sys.platform == "win32":
    COMPILE_FLAGS = ["/O2", "/fp:precise", "/std:c11", "/EHs"]
    KERNEL_FLAGS, ENGINE_FLAGS = [], []
else:
    # A plugin's exception passes through our frames, which on 32-bit Arm have no tables by default.
    COMPILE_FLAGS = ["-ffp-contract=off", "-fvisibility=hidden", "-funwind-tables"]
    # The kernels' plain loops are vectorized only with these and -O3. None changes a result.
    KERNEL_FLAGS = ["-fno-math-errno", "-fno-trapping-math"]
    # On Arm, GCC would move all of a tile's loads to its start, and run out of registers.
    ENGINE_FLAGS = ["-fno-schedule-insns", "-Wno-ignored-optimization-argument"]
    # These would override the builder's own choice, since they come after CFLAGS.
    if not any(flag.startswith("-O") for flag in os.environ.get("CFLAGS", "").split()):
        COMPILE_FLAGS += ["-O2", "-g0"]
        KERNEL_FLAGS += ["-O3"]

DIRECTIVES = {
    "language_level": 3,
    "binding": True,
    "auto_pickle": False,
    "autotestdict": False,
    "freethreading_compatible": True,
    # Annotations document; a wrong argument gets our own error, not Cython's.
    "annotation_typing": False,
}


def function_names() -> str:
    """Give a C table of the `Api` struct's members, since Cython cannot list them itself."""
    struct = (PACKAGE / "_library/capi.pxd").read_text().partition("cdef struct Api:")[2]
    rows = [
        f'    {{"{feature}", "TfLite{name}"}},\n'
        for feature, members in re.findall(r"# feature: (.*)\n([^#]*)", struct)
        for name in re.findall(r"^    \w[\w *]*\(\*(\w+)\)", members, re.MULTILINE)
    ]
    if len(rows) != struct.count("noexcept nogil"):
        raise ValueError("a member of Api in capi.pxd has no feature, or is not a function")
    return (
        "typedef struct { const char *feature, *name; } tfcy_function;\n"
        f"static const tfcy_function tfcy_functions[] = {{\n{''.join(rows)}}};\n"
    )


def extension(source: Path) -> Extension:
    siblings = source.parent.iterdir() if source in C_OWNERS else []
    c_files = [path for path in siblings if path.suffix in (".c", ".cpp")]
    if source == DELEGATE:
        c_files += ENGINE.rglob("*.c")
    # The headers in these folders matter only to their owners.
    owners = {KERNELS.parent: KERNELS, GUARD.parent: GUARD, BOXES.parent: BOXES, ENGINE: DELEGATE}
    headers = [
        path
        for path in PACKAGE.rglob("*.h")
        if all(owners.get(folder, source) == source for folder in path.parents)
    ]
    own_flags = {KERNELS: KERNEL_FLAGS, BOXES: KERNEL_FLAGS, DELEGATE: KERNEL_FLAGS + ENGINE_FLAGS}
    return Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix(), *sorted(path.as_posix() for path in c_files)],
        depends=sorted(path.as_posix() for path in headers),
        include_dirs=[PACKAGE.as_posix(), GENERATED.as_posix(), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=COMPILE_FLAGS + own_flags.get(source, []),
        libraries=["dl"] if sys.platform == "linux" and source.stem == "library" else [],
        optional=source == CATCHING,
    )


class BuildExtensions(build_ext):
    """Runs Cython only for a build, so that making an sdist or reading the metadata is quick."""

    def build_extensions(self) -> None:
        # Set here, because an editable install forgets the options that `setup` is given.
        self.parallel = self.parallel or os.cpu_count()
        translated = cythonize(
            self.extensions,
            nthreads=self.parallel,
            build_dir=str(GENERATED),
            compiler_directives=DIRECTIVES,
        )
        (GENERATED / "api_functions.h").write_text(function_names())
        for original, in_c in zip(self.extensions, translated, strict=True):
            original.sources, original.depends = in_c.sources, in_c.depends
        super().build_extensions()


# Cython's worker processes may import this file.
if __name__ == "__main__":
    setup(
        ext_modules=[extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
        cmdclass={"build_ext": BuildExtensions},
    )
