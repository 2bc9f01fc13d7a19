"""timm's plain ResNets, opened as transformers' own, which are the same networks.

timm itself needs torchvision, which loads only beside the one build of torch that it was made for.
"""

import re
from pathlib import Path
from typing import Any

from trainers.environment import quiet_transformers

ARCHITECTURES = {f"resnet{depth}" for depth in (18, 34, 50, 101, 152)}
STAGES = 1, 2, 3, 4


def load_processor(config: dict[str, Any]) -> Any:
    """Return an image processor that resizes and normalises as timm's config says, with no crop."""
    pretrained = config["pretrained_cfg"]
    return quiet_transformers().ViTImageProcessorPil(
        size=dict(zip(("height", "width"), pretrained["input_size"][1:], strict=True)),
        resample=3,  # bicubic
        image_mean=pretrained["mean"],
        image_std=pretrained["std"],
    )


def load_model(file: Path) -> Any:
    """Return a `ResNetModel` with the sizes and the weights of timm's checkpoint."""
    from safetensors.torch import load_file

    transformers = quiet_transformers()
    weights = load_file(file)
    is_bottleneck = "layer1.0.conv3.weight" in weights
    last = "conv3" if is_bottleneck else "conv2"
    blocks = [name for name in weights if name.endswith(".conv1.weight")]
    model = transformers.ResNetModel(
        transformers.ResNetConfig(
            embedding_size=len(weights["conv1.weight"]),
            hidden_sizes=[len(weights[f"layer{stage}.0.{last}.weight"]) for stage in STAGES],
            depths=[sum(own.startswith(f"layer{stage}.") for own in blocks) for stage in STAGES],
            layer_type="bottleneck" if is_bottleneck else "basic",
        )
    )
    model.load_state_dict({_renamed(k): v for k, v in weights.items() if not k.startswith("fc.")})
    return model


def _renamed(name: str) -> str:
    found = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)", name)
    if not found:
        return name
    stage, block, kind, number, tensor = found.groups()
    part = "convolution" if kind == "conv" or number == "0" else "normalization"
    if not stage:
        return f"embedder.embedder.{part}.{tensor}"
    place = "shortcut" if kind == "downsample." else f"layer.{int(number) - 1}"
    return f"encoder.stages.{int(stage) - 1}.layers.{block}.{place}.{part}.{tensor}"
