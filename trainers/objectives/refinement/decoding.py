"""One pass, and then the decoder rewrites its own output."""

import torch
from torch import Tensor

from trainers.decoding.nat import DecodingContext, argmax
from trainers.model.tasks import rewriting_input


def refined(context: DecodingContext) -> Tensor:
    """A row that comes back unchanged would do so for ever, and leaves the batch."""
    model, lengths, output = context.model, context.lengths, context.one_pass()
    going = torch.arange(len(lengths), device=lengths.device)
    for _ in range(context.iterations - 1):
        memory = context.memory.select(going // context.candidates)
        states = model.decode(rewriting_input(output[going]), lengths[going], memory)
        rewritten = argmax(model, states, lengths[going])
        changed = (rewritten != output[going]).any(1)
        output[going] = rewritten
        if not len(going := going[changed]):
            break
    return output
