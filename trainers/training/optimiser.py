"""AdamW and, where the recipe asks, Muon for the layers' matrices, as one optimiser."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainers.config.recipe import Training
from trainers.training.muon import Muon
from trainers.training.runtime import Runtime

ADAM_STATE = "step", "exp_avg", "exp_avg_sq"


class Optimiser(torch.optim.Optimizer):
    """Were there two, fp16's scaler could skip one's step and take the other's."""

    _step_supports_amp_scaling = True
    """It has the scaler set `found_inf` during a step, and not wait for the device to ask."""

    def __init__(
        self, weights: Mapping[str, Tensor], training: Training, runtime: Runtime, capturable: bool
    ) -> None:
        super().__init__([*weights.values()], {})
        matrices = {
            name: matrix
            for name, matrix in weights.items()
            if training.optimiser == "muon" and matrix.dim() == 2 and _is_in_a_layer(name)
        }
        self._muon = Muon(matrices, torch.bfloat16 if runtime.precision == "bf16" else torch.float)
        self._others = {name: own for name, own in weights.items() if name not in matrices}
        self._adam = torch.optim.AdamW(
            self._others.values(),
            betas=(training.adam_beta1, training.adam_beta2),
            eps=1e-9,
            weight_decay=training.weight_decay,
            fused=True,
            capturable=capturable,
        )
        # Tensors, not numbers: a number would be baked into the CUDA graphs.
        self.rate, self._muon_factor = (torch.zeros((), device=runtime.device) for _ in range(2))
        self._adam.param_groups[0]["lr"], self._decay = self.rate, training.weight_decay
        self.restart(training)

    def step(self) -> None:  # type: ignore[override]
        overflowed = vars(self._adam)["found_inf"] = getattr(self, "found_inf", None)
        self._adam.step()
        if self._muon.momenta:
            shrinkage = self.rate * self._decay if self._decay else None
            self._muon.step(self.rate * self._muon_factor, shrinkage, overflowed)

    def restart(self, training: Training) -> None:
        self._muon_factor.fill_(training.muon_rate / training.learning_rate)
        for tensor in self.tensors().values():
            tensor.zero_()

    def leave_graphs(self) -> None:
        self._adam.param_groups[0]["capturable"] = False

    def tensors(self) -> dict[str, Tensor]:
        """All that it remembers."""
        momenta = {f"momentum/{name}": own for name, own in self._muon.momenta.items()}
        return momenta | {
            f"{kind}/{name}": tensor
            for name, weights in self._others.items()
            for kind, tensor in self._adam.state[weights].items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """In place where there is a state: CUDA graphs hold its addresses."""
        for name, weights in self._others.items():
            for kind in ADAM_STATE:
                empty = torch.empty_like(saved[f"{kind}/{name}"], device=weights.device)
                self._adam.state[weights].setdefault(kind, empty)
        for name, tensor in self.tensors().items():
            tensor.copy_(saved[name])


def _is_in_a_layer(name: str) -> bool:
    return name.startswith(("encoder.", "decoder."))
