"""AdamW and, where the recipe asks, Muon for the layers' matrices, as one optimiser."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from trainers.config.sections import Training
from trainers.training.runtime import Runtime

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Return [count, rows, columns] matrices with their singular values pushed towards 1.

    This is Muon's quintic Newton-Schulz iteration (Jordan et al. 2024), computed in `dtype`.
    """
    if matrices.size(1) > matrices.size(2):
        return orthogonalise(matrices.mT, dtype).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon:
    """The Muon optimiser (Jordan et al. 2024): Nesterov momentum, orthogonalised for each matrix.

    Matrices of one shape are updated as a batch. torch's own Muon takes one at a time and always in
    bf16, which many CPUs lack.
    """

    def __init__(self, matrices: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        names_by_shape = defaultdict[torch.Size, list[str]](list)
        for name, matrix in matrices.items():
            names_by_shape[matrix.shape].append(name)
        self._dtype = dtype
        self._groups = {
            names[0]: [matrices[name] for name in names] for names in names_by_shape.values()
        }
        """The matrices of each shape, keyed by the name of the first."""
        self.momenta = {
            name: group[0].new_zeros(len(group), *group[0].shape)
            for name, group in self._groups.items()
        }
        """The momentum buffer of each group, [count, rows, columns]."""

    @torch.no_grad()
    def step(self, rate: Tensor, shrinkage: Tensor | None, found_inf: Tensor | None) -> None:
        """Update the matrices at learning rate `rate`, unless the fp16 scaler's `found_inf` is set.

        `shrinkage` is the fraction of each weight that weight decay removes. Nothing is written
        until every update has been computed, which may run out of memory.
        """
        pending = []
        for name, matrices in self._groups.items():
            rows, columns = matrices[0].shape
            gradient = torch.stack([w.grad if w.grad is not None else 0 * w for w in matrices])
            if found_inf is not None:  # decided on the device, as a CUDA graph needs
                gradient = torch.where(found_inf > 0, self.momenta[name], gradient)
            momentum = self.momenta[name].lerp(gradient, 1 - MOMENTUM)
            nesterov = gradient.lerp_(momentum, MOMENTUM)
            update = orthogonalise(nesterov, self._dtype) * (rate * max(rows / columns, 1) ** 0.5)
            if shrinkage is not None:
                update += shrinkage * torch.stack(matrices)
            if found_inf is not None:
                update *= found_inf == 0
            pending.append((name, momentum, update.contiguous()))
        for name, momentum, update in pending:
            self.momenta[name].copy_(momentum)
            torch._foreach_sub_(self._groups[name], update.unbind())


class Optimiser(torch.optim.Optimizer):
    """AdamW and Muon behind one `Optimizer`, with all state preallocated for CUDA graphs.

    With two optimisers, fp16's `GradScaler` could skip one's step and take the other's.
    """

    _step_supports_amp_scaling = True
    """Makes `GradScaler` set `self.found_inf` for a step, instead of syncing to check it."""

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        training: Training,
        runtime: Runtime,
        capturable: bool,
    ) -> None:
        super().__init__(list(parameters.values()), {})
        matrices = {
            name: parameter
            for name, parameter in parameters.items()
            if training.optimiser == "muon"
            and parameter.dim() == 2
            and name.startswith(("encoder.", "decoder."))
        }
        self._muon = Muon(matrices, torch.bfloat16 if runtime.precision == "bf16" else torch.float)
        self._adam_parameters = {
            name: parameter for name, parameter in parameters.items() if name not in matrices
        }
        self._adam = torch.optim.AdamW(
            self._adam_parameters.values(),
            betas=(training.adam_beta1, training.adam_beta2),
            eps=1e-9,
            weight_decay=training.weight_decay,
            fused=True,
            capturable=capturable,
        )
        # Tensors, not numbers: a number would be baked into the CUDA graphs.
        self.learning_rate = torch.zeros((), device=runtime.device)
        self._muon_factor = torch.zeros((), device=runtime.device)
        """The ratio of Muon's learning rate to Adam's."""
        self._adam.param_groups[0]["lr"] = self.learning_rate
        self._weight_decay = training.weight_decay
        # AdamW would allocate its state in its first step, where running out of memory is too late.
        for parameter in self._adam_parameters.values():
            self._adam.state[parameter] = {
                "step": torch.zeros((), device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        self.restart(training)

    def step(self) -> None:  # type: ignore[override]
        """Update all the weights or, if memory runs out, none, so that a step can be retried."""
        found_inf = getattr(self, "found_inf", None)
        if self._muon.momenta:
            shrinkage = self.learning_rate * self._weight_decay if self._weight_decay else None
            self._muon.step(self.learning_rate * self._muon_factor, shrinkage, found_inf)
        # Fused AdamW works in place and cannot run out of memory, so it goes last.
        vars(self._adam)["found_inf"] = found_inf
        self._adam.step()

    def restart(self, training: Training) -> None:
        """Zero all state in place for a new run, and adopt that run's Muon learning rate."""
        self._muon_factor.fill_(training.muon_rate / training.learning_rate)
        for tensor in self.state_tensors().values():
            tensor.zero_()

    def disable_capture(self) -> None:
        """Switch AdamW out of capturable mode, once CUDA graphs have been abandoned."""
        self._adam.param_groups[0]["capturable"] = False

    def state_tensors(self) -> dict[str, Tensor]:
        """Return Muon's and AdamW's live state tensors, by their names in a checkpoint."""
        momenta = {f"momentum/{name}": momentum for name, momentum in self._muon.momenta.items()}
        return momenta | {
            f"{state_name}/{name}": tensor
            for name, parameter in self._adam_parameters.items()
            for state_name, tensor in self._adam.state[parameter].items()
        }

    def load_state_tensors(self, saved: Mapping[str, Tensor]) -> None:
        """Load the state in place, since CUDA graphs hold its addresses."""
        for name, tensor in self.state_tensors().items():
            tensor.copy_(saved[name])
