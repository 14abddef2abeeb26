"""The role of each parameter, and the names of the random effects' parameters."""

from enum import Enum, auto


class ParameterRole(Enum):
    """What a parameter does in its model. Code that treats some parameters specially tests this, never their names."""

    INTERCEPT = auto()  # the logit of a scale's first threshold
    INCREMENT = auto()  # the difference between the logits of two consecutive thresholds
    TRANSITION_RATE = auto()  # the rate from one level to another
    STRUCTURAL = auto()  # any other parameter that a family adds, such as a MET
    COEFFICIENT = auto()  # declared by the user, for use in expressions
    SD = auto()
    CORRELATION = auto()

    @property
    def is_variance_component(self) -> bool:
        """Whether the parameter describes the distribution of the random effects."""
        return self in (ParameterRole.SD, ParameterRole.CORRELATION)


def format_sd_name(effect: str) -> str:
    """Return the name of the parameter that is the SD of the random effect ``effect``."""
    return f"sd({effect})"


def format_correlation_name(first_effect: str, second_effect: str) -> str:
    """Return the name of the parameter that is the correlation of ``first_effect`` and ``second_effect``."""
    return f"corr({first_effect},{second_effect})"
