"""Build the CPU kernels. Where that fails, the package is installed without them."""

import zlib
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HEADERS = sorted(Path("jaxclass/native").glob("*.h"))
SOURCE = Path("jaxclass/native/kernels.cc")
CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in [*HEADERS, SOURCE]))
XLA_HEADERS = Path(find_spec("jaxlib").origin).parent / "include"


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """It is no module of Python's, and its name must not look like one's."""
        return f"{Path(*fullname.split('.'))}.cpu.so"


setup(
    cmdclass={"build_ext": BuildLibrary},
    ext_modules=[
        Extension(
            "jaxclass.native.kernels",
            [SOURCE.as_posix()],
            depends=[path.as_posix() for path in HEADERS],
            define_macros=[("JAXCLASS_CHECKSUM", f"{CHECKSUM}u")],
            extra_compile_args=[
                *("-std=c++17", "-O3", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden"),
                *("-isystem", str(XLA_HEADERS)),
                "-ffp-contract=off",  # Every processor rounds alike.
                *("-fno-trapping-math", "-fno-math-errno"),  # These change no value, and let loops vectorize.
            ],
            optional=True,
        )
    ],
)
