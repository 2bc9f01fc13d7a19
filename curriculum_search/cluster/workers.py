"""How many jobs run at once, and what each one gets."""

from dataclasses import dataclass, replace
from typing import Self

from curriculum_search.formatting import counted


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    """The CPU threads of each process."""
    gpus: float
    """The GPUs of a whole trial."""
    processes: int = 1
    widest: int = 1
    """The most GPUs that one job could have, were it the only one."""
    machine: str = ""
    """A name for their kind of processor, by which a store keeps latencies apart."""

    @property
    def cpus(self) -> int:
        return self.threads * self.processes

    @property
    def needs(self) -> str:
        needs = counted(self.threads, "CPU thread")
        if self.processes > 1:
            needs = f"{self.processes} processes of {needs}"
        return f"{counted(self.gpus, 'GPU')} and {needs}" if self.gpus else needs

    def widened(self, processes: int) -> Self:
        """With up to so many processes, and on GPUs, one for each."""
        if (processes := min(processes, self.widest)) <= self.processes:
            return self
        return replace(self, processes=processes, gpus=self.gpus and processes)
