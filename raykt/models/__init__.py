"""The model contract and the building blocks of a user's model. Calling the package describes the models."""

import sys
import types

from raykt.data.batches import Batch
from raykt.features.profile import Profile
from raykt.models.base import Model, NetworkSettings, Settings, between
from raykt.models.description import ModelDescription, describe_model
from raykt.models.layers import Question, at_visible, shifted
from raykt.models.registry import ModelFiles, get_model_class, list_models, load_files, register
from raykt.models.text_settings import TextSettings

__all__ = [
    "Batch",
    "Model",
    "NetworkSettings",
    "Profile",
    "Question",
    "Settings",
    "TextSettings",
    "at_visible",
    "between",
    "register",
    "shifted",
]


class _CallableModule(types.ModuleType):
    """Makes `raykt.models` both this package and a public function."""

    def __call__(self, model_files: ModelFiles = None) -> dict[str, ModelDescription]:
        """Describe every available model.

        Args:
            model_files: Python files whose models are registered first.

        Returns:
            By model name, its description, inputs, settings and default search ranges.

        Raises:
            UserError: If a model file cannot be loaded.
        """
        load_files(model_files)
        return {name: describe_model(get_model_class(name)) for name in list_models()}


sys.modules[__name__].__class__ = _CallableModule
