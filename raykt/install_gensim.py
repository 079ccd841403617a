"""Builds gensim, for the word2vec and doc2vec encoders. It needs a C++ compiler.

    python -m raykt.install_gensim

gensim 4.4.0 has no wheel for Python 3.14, and the C files in its source release are from a Cython too old for it.
Without those files, its own build makes them anew.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_VERSION = "4.4.0"
# The release lacks the Cython source of this one module, which gensim imports at once and raykt does not use.
_WITHOUT_LEVENSHTEIN = """
def editdist(*_, **__):
    raise NotImplementedError("This gensim was built by raykt.install_gensim, without Levenshtein distances.")

FastSS = editdist
"""


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _pip("download", "--no-deps", "--no-binary=gensim", "--dest", folder, f"gensim=={_VERSION}")
        source = Path(folder, f"gensim-{_VERSION}")
        shutil.unpack_archive(f"{source}.tar.gz", folder)
        for generated in [*source.rglob("*.c"), *source.rglob("*.cpp")]:
            generated.unlink()
        (source / "gensim" / "similarities" / "fastss.pyx").write_text(_WITHOUT_LEVENSHTEIN)
        _pip("install", source)


if __name__ == "__main__":
    main()
