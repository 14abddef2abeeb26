"""The choice of the method that integrates out the random effects, with its options."""

from dataclasses import dataclass, replace

from ordmark.errors import InputError, suggest_name, validate_integer

INTEGRATION_METHODS = ("auto", "laplace", "quadrature", "importance")
MAX_NODES_PER_AXIS = 100
MAX_NODES_PER_SUBJECT = 200_000
MIN_IMPORTANCE_SAMPLES = 64
MAX_IMPORTANCE_SAMPLES = 2**18
MAX_SEED = 2**63

# The default number of quadrature nodes on each axis. It decreases because the grid has nodes ** eta_count points.
DEFAULT_NODES_BY_ETA_COUNT = {0: 1, 1: 25, 2: 15, 3: 9, 4: 5}
DEFAULT_NODES_FOR_MANY_ETAS = 3


@dataclass(frozen=True)
class Method:
    """An integration method and its options.

    Attributes:
        name: One of `INTEGRATION_METHODS`.
        nodes: The number of Gauss-Hermite nodes for each random effect, for ``"quadrature"`` only.
        samples: The number of samples for each subject, for ``"importance"`` only.
        seed: The seed of the importance samples.
    """

    name: str = "auto"
    nodes: int | None = None
    samples: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.name not in INTEGRATION_METHODS:
            raise InputError(f"There is no method '{self.name}'. {suggest_name(self.name, INTEGRATION_METHODS)}")
        if self.nodes is not None:
            self._require_method("quadrature", option="nodes")
            validate_integer("nodes", self.nodes, 1, MAX_NODES_PER_AXIS)
        if self.samples is not None:
            self._require_method("importance", option="samples")
            validate_integer("samples", self.samples, MIN_IMPORTANCE_SAMPLES, MAX_IMPORTANCE_SAMPLES)
        validate_integer("seed", self.seed, 0, MAX_SEED)

    def _require_method(self, method_name: str, option: str) -> None:
        """Raise InputError unless this is the method ``method_name``, to which ``option`` belongs."""
        if self.name != method_name:
            raise InputError(f"{option} belongs to the method '{method_name}'. Choose that method, or drop the option.")

    def resolve_defaults(self, eta_count: int) -> "Method":
        """Return the method with its default nodes for ``eta_count`` random effects.

        Any number of samples is rounded up to a power of 2.
        """
        if self.name != "quadrature":
            samples = None if self.samples is None else 2 ** (int(self.samples) - 1).bit_length()
            return replace(self, samples=samples, seed=int(self.seed))
        nodes = int(self.nodes or DEFAULT_NODES_BY_ETA_COUNT.get(eta_count, DEFAULT_NODES_FOR_MANY_ETAS))
        if nodes**eta_count > MAX_NODES_PER_SUBJECT:
            raise InputError(
                f"{nodes} nodes for each of {eta_count} random effects make over {MAX_NODES_PER_SUBJECT:,} "
                "for a subject. Use fewer nodes, or the method 'auto'."
            )
        return replace(self, nodes=nodes, seed=int(self.seed))

    def __str__(self) -> str:
        if self.name == "importance":
            samples_text = f"{self.samples:,} samples, " if self.samples else ""
            return f"importance ({samples_text}seed {self.seed})"
        return f"quadrature ({self.nodes} nodes)" if self.nodes else self.name
