"""The contract of a text encoder. Its fitted state is plain arrays, so that it is saved without pickle."""

import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from raykt.errors import UserError

if TYPE_CHECKING:
    from scipy import sparse

Arrays = dict[str, np.ndarray]
type Matrix = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class Encoder:
    """Converts texts to vectors. Its fields are the model settings that it reads, under the same names.

    Equal encoders share their embeddings. The class and field names are hashed into `key`, which names saved files.
    """

    name: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]]

    digits: bool

    @property
    def key(self) -> str:
        return f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"

    def validate_environment(self) -> None:
        """Check that the encoder can run on this machine, without importing a heavy library.

        Raises:
            UserError: If a library, a language or a pretrained model is unavailable.
        """
        missing = [library for library in self.libraries if not find_spec(library.replace("-", "_"))]
        if not missing:
            return
        wheels = " ".join(library for library in missing if library != "gensim")
        commands = [f"pip install {wheels}"] if wheels else []
        if "gensim" in missing:
            commands.append("python -m raykt.install_gensim")
        raise UserError(f"The {self.name} encoder needs {' and '.join(missing)}.\nTo install: {' && '.join(commands)}")

    def preprocess_texts(self, texts: list[str]) -> np.ndarray:
        """Convert texts to the inputs of `fit` and `transform`, without fitting anything.

        Args:
            texts: Plain texts, with no markup.

        Returns:
            An array with a row per text.
        """
        raise NotImplementedError

    def fit(self, inputs: np.ndarray) -> Arrays:
        """Fit the encoder.

        Args:
            inputs: The preprocessed training texts.

        Returns:
            The state that `transform` needs.

        Raises:
            UserError: If `inputs` contains nothing to fit on.
        """
        raise NotImplementedError

    def transform(self, fitted: Arrays, inputs: np.ndarray) -> Matrix:
        """Embed texts.

        Args:
            fitted: The result of `fit`.
            inputs: Preprocessed texts.

        Returns:
            [texts, any width], dense or sparse. A row of zeros marks a text with no usable content.

        Raises:
            UserError: If a pretrained model differs from the one that `fit` used.
        """
        raise NotImplementedError
