"""A frozen image encoder from Hugging Face, by name or folder. None of its files is code."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from trainers.caching import cached_property
from trainers.data.sources.vectors import Vectors
from trainers.errors import InputError, cause_of
from trainers.extras import NO_FOREIGN_CODE, quiet_transformers, require_extra
from trainers.files import digest_of, name_of, read_json

if TYPE_CHECKING:
    import torch

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"


class ImageEncoder:
    def __init__(self, place: Path, device: torch.device | None = None) -> None:
        """A name is fetched into Hugging Face's own cache, unless it is there."""
        require_extra("images", "transformers", "Reading pictures")
        self._place, self._device = place, device
        self._folder = place if place.is_absolute() or place.exists() else _fetched(place)
        for name in (CONFIG, WEIGHTS):
            if not (self._folder / name).is_file():
                raise InputError(f"{place} has no {name}. Give a Hugging Face model's folder.")
        paths = (self._folder / name for name in (CONFIG, WEIGHTS, PREPROCESSOR))
        self.files = [path for path in paths if path.is_file()]

    @cached_property
    def digest(self) -> str:
        return name_of({path.name: digest_of(path) for path in self.files})

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The positions and the width of every picture's vectors."""
        try:
            positions, width = self([Image.new("RGB", (64, 64))])[0].shape
        except Exception as error:  # the model's own
            raise InputError(
                f"{self._place} is no image encoder that opens without running code of its own "
                f"({cause_of(error)}). Give another, such as timm/resnet18.a1_in1k."
            ) from None
        return positions, width

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Vectors]:
        import torch

        processor, model = self._opened
        pixels = processor(pictures, return_tensors="pt").pixel_values.to(model.device)
        with torch.inference_mode():
            states = model(pixels.contiguous(memory_format=torch.channels_last)).last_hidden_state
        states = states.flatten(2).mT if states.dim() == 4 else states  # a grid of channels
        return [*states.half().cpu().numpy()]

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        import torch

        from trainers.data.sources import timm_resnet

        transformers, config = quiet_transformers(), read_json(self._folder / CONFIG)
        if config.get("architecture") in timm_resnet.ARCHITECTURES:
            processor, model = timm_resnet.opened(config, self._folder / WEIGHTS)
        else:
            folder, options = self._folder, NO_FOREIGN_CODE
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **options)
            model = transformers.AutoModel.from_pretrained(folder, **options)
            model = getattr(model, "vision_model", model)  # CLIP reads text too
        device = self._device or ("cuda" if torch.cuda.is_available() else "cpu")
        return processor, model.eval().to(device, torch.float32)


def _fetched(name: Path) -> Path:
    hub, wanted = import_module("huggingface_hub"), [CONFIG, WEIGHTS, PREPROCESSOR]
    import_module("huggingface_hub.utils").disable_progress_bars()  # shown even for its cache
    try:
        return Path(hub.snapshot_download(str(name), allow_patterns=wanted))
    except Exception as error:  # the hub's or its client's
        raise InputError(
            f"{name} is no folder, and cannot be fetched from Hugging Face ({cause_of(error)})."
        ) from None
