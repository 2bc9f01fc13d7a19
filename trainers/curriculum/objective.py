"""What the task k = N trains on. `trainers/objectives/` has the code for each."""

from dataclasses import dataclass
from typing import Literal

ObjectiveName = Literal["cross_entropy", "refinement", "glancing", "ctc", "ctc_glancing"]

OWN_KEYS: dict[ObjectiveName, set[str]] = {
    "cross_entropy": set(),
    "refinement": {"passes", "denoising"},
    "glancing": {"glance_start", "glance_end"},
    "ctc": {"upsample"},
    "ctc_glancing": {"upsample", "glance_start", "glance_end"},
}
OBJECTIVE_KEYS = set[str]().union(*OWN_KEYS.values())


@dataclass(frozen=True)
class Objective:
    """A value that the objective does not use stays 0, so that equal ones train alike."""

    name: ObjectiveName = "cross_entropy"
    passes: int = 0
    denoising: float = 0
    upsample: float = 0
    glance_start: float = 0
    glance_end: float = 0
    glance_steps: tuple[int, int] = (0, 0)
    """From the first of these steps to the second, the ratio goes from its start to its end."""

    def glance_ratio(self, step: int) -> float:
        first, last = self.glance_steps
        share = min(max((step - first) / max(last - first, 1), 0), 1)
        return self.glance_start + share * (self.glance_end - self.glance_start)


CROSS_ENTROPY = Objective()
