"""AdamW and, where the recipe asks, Muon for the layers' matrices, as one optimiser."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from trainers.config.sections import Training
from trainers.training.runtime import Runtime

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
QUINTIC = 3.4445, -4.7750, 2.0315


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """The matrices with each singular value brought near 1. [count, rows, columns]"""
    if matrices.size(1) > matrices.size(2):
        return orthogonalise(matrices.mT, dtype).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    a, b, c = QUINTIC
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon:
    """Muon (Jordan et al. 2024): momentum, made orthogonal, as the update of a matrix.

    Matrices of one shape are updated together. torch's own Muon takes one at a time and always in
    bf16, which many CPUs lack.
    """

    def __init__(self, matrices: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        names = defaultdict[torch.Size, list[str]](list)
        for name, matrix in matrices.items():
            names[matrix.shape].append(name)
        self._dtype = dtype
        self._by_shape = {group[0]: [matrices[name] for name in group] for group in names.values()}
        self.momenta = {
            name: group[0].new_zeros(len(group), *group[0].shape)
            for name, group in self._by_shape.items()
        }
        """For each shape, by the name of its first matrix."""

    @torch.no_grad()
    def step(self, rate: Tensor, shrinkage: Tensor | None, overflowed: Tensor | None) -> None:
        """Update the matrices, unless fp16 has overflowed. Weight decay takes `shrinkage` of each.

        Nothing is written until every update has been computed, which may run out of memory.
        """
        pending = []
        for name, matrices in self._by_shape.items():
            rows, columns = matrices[0].shape
            gradient = torch.stack([w.grad if w.grad is not None else 0 * w for w in matrices])
            if overflowed is not None:  # decided on the device, as a CUDA graph needs
                gradient = torch.where(overflowed > 0, self.momenta[name], gradient)
            momentum = self.momenta[name].lerp(gradient, 1 - MOMENTUM)
            nesterov = gradient.lerp_(momentum, MOMENTUM)
            update = orthogonalise(nesterov, self._dtype) * (rate * max(rows / columns, 1) ** 0.5)
            if shrinkage is not None:
                update += shrinkage * torch.stack(matrices)
            if overflowed is not None:
                update *= overflowed == 0
            pending.append((name, momentum, update.contiguous()))
        for name, momentum, update in pending:
            self.momenta[name].copy_(momentum)
            torch._foreach_sub_(self._by_shape[name], update.unbind())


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
        self.learning_rate, self._muon_factor = (
            torch.zeros((), device=runtime.device) for _ in range(2)
        )
        self._adam.param_groups[0]["lr"] = self.learning_rate
        self._decay = training.weight_decay
        # AdamW would allocate its state in its first step, where running out of memory is too late.
        for parameter in self._others.values():
            self._adam.state[parameter] = {
                "step": torch.zeros((), device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        self.restart(training)

    def step(self) -> None:  # type: ignore[override]
        """Update all the weights or, if memory runs out, none, so that a step can be retried."""
        overflowed = getattr(self, "found_inf", None)
        if self._muon.momenta:
            shrinkage = self.learning_rate * self._decay if self._decay else None
            self._muon.step(self.learning_rate * self._muon_factor, shrinkage, overflowed)
        # Fused AdamW works in place and cannot run out of memory, so it goes last.
        vars(self._adam)["found_inf"] = overflowed
        self._adam.step()

    def restart(self, training: Training) -> None:
        self._muon_factor.fill_(training.muon_rate / training.learning_rate)
        for tensor in self.state_tensors().values():
            tensor.zero_()

    def leave_graphs(self) -> None:
        self._adam.param_groups[0]["capturable"] = False

    def state_tensors(self) -> dict[str, Tensor]:
        """All that it remembers."""
        momenta = {f"momentum/{name}": own for name, own in self._muon.momenta.items()}
        return momenta | {
            f"{kind}/{name}": tensor
            for name, weights in self._others.items()
            for kind, tensor in self._adam.state[weights].items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Load the state in place, since CUDA graphs hold its addresses."""
        for name, tensor in self.state_tensors().items():
            tensor.copy_(saved[name])


def _is_in_a_layer(name: str) -> bool:
    return name.startswith(("encoder.", "decoder."))
