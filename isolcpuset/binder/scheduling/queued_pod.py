"""A pod that the binder has yet to bind or give its allocation, and what it has been told."""

from dataclasses import dataclass, field

from isolcpuset.kube.watch import Identity
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.placement.model.pod import Pod
from isolcpuset.serving.backoff import Backoff
from isolcpuset.translators.applications import Application, Source

FREE_MESSAGES = 5  # each later change of reason waits twice as long as the one before
LONGEST_SILENCE = 300.0


@dataclass(slots=True, eq=False)
class QueuedPod:
    pod: Pod
    manifest: PodManifest  # as last seen
    since: float
    source: Source | None = None  # of its application's configuration
    application: Application | None = None
    next_reading: float = 0.0  # of that source
    message: str = ""  # why it waits
    nominated: str = ""  # the node on which room is being made for it
    messages: int = 0
    next_message: float = 0.0
    next_study: float = 0.0  # before this, a retry neither explains nor preempts
    next_try: float = 0.0  # after a failed Binding, or while its source is read
    backoff: Backoff = field(default_factory=lambda: Backoff(first=1.0))

    @property
    def identity(self) -> Identity:
        meta = self.manifest.metadata
        return Identity(meta.uid, meta.name, meta.namespace, meta.resource_version)

    def tell(self, message: str, now: float) -> bool:
        """False if it is too soon for another reason."""
        if message != self.message:
            if now < self.next_message:
                return False
            self.message = message
            self.messages += 1
            if (excess := self.messages - FREE_MESSAGES) >= 0:
                self.next_message = now + min(2.0 ** min(excess, 16), LONGEST_SILENCE)
        return True
