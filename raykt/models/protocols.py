"""The optional capabilities of a model. A model has one if its class defines the method."""

from typing import Protocol, runtime_checkable

from torch import Tensor
from typing_extensions import TypeIs

from raykt.data.batches import Batch


@runtime_checkable
class SupportsStates(Protocol):
    """A model with knowledge components (KCs). For any other, the state is a prediction per skill."""

    def states(self, batch: Batch) -> Tensor:
        """Compute the student's knowledge state before each answer.

        Args:
            batch: As for `Model.forward`. A state may depend on the first `batch.visible` steps only.

        Returns:
            [B, T, KCs], in the column order of `Model.q_matrix`.
        """
        ...


@runtime_checkable
class SupportsMastery(Protocol):
    """A model without KCs whose state per skill is a latent quantity, not the probability of a correct answer."""

    def mastery(self, logits: Tensor, questions: Batch) -> Tensor:
        """Convert predictions to knowledge states.

        Args:
            logits: [N, Q] the logit of each question, after each of N histories.
            questions: One window whose Q steps are the questions.

        Returns:
            [N, Q] states.
        """
        ...


@runtime_checkable
class SupportsLogitsFor(Protocol):
    """A model that scores many candidate questions in one pass. This changes only the speed."""

    def logits_for(self, batch: Batch, questions: Batch) -> Tensor:
        """Score each candidate question at each step.

        Args:
            batch: As for `Model.forward`.
            questions: One window whose Q steps are the candidates.

        Returns:
            [B, T, Q]: the logit that `forward` would give at each step, if that step asked each candidate.
        """
        ...


# These test the class, since an instance of a user's model may have an unrelated attribute such as `self.states`.
def supports_states(model: object) -> TypeIs[SupportsStates]:
    return issubclass(type(model), SupportsStates)


def supports_mastery(model: object) -> TypeIs[SupportsMastery]:
    return issubclass(type(model), SupportsMastery)


def supports_logits_for(model: object) -> TypeIs[SupportsLogitsFor]:
    return issubclass(type(model), SupportsLogitsFor)
