"""The fields of a PodDisruptionBudget that matter to preemption."""

from isolcpuset.manifests.meta import Manifest, Metadata
from isolcpuset.placement.model.selectors import LabelSelector


class BudgetMetadata(Metadata, frozen=True):
    generation: int = 0


class BudgetSpec(Manifest, frozen=True):
    selector: LabelSelector | None = None  # None selects no pod, and an empty one all


class BudgetStatus(Manifest, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class BudgetManifest(Manifest, frozen=True):
    metadata: BudgetMetadata = BudgetMetadata()
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    @property
    def allowed(self) -> int:
        """The API server allows nothing under a budget that its controller has yet to count."""
        counted = self.status.observed_generation >= self.metadata.generation
        return self.status.disruptions_allowed if counted else 0
