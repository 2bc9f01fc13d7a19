"""A frozen image encoder from Hugging Face, by name or folder. None of its files is code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageOps

from trainers.caching import cached_property
from trainers.data.sources.vectors import Vectors
from trainers.environment import SAFE_LOAD_KWARGS, import_transformers_quietly, require_extra
from trainers.errors import InputError, summarise_error
from trainers.files import content_hash, file_sha256, read_json

if TYPE_CHECKING:
    import torch

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_FILES = CONFIG_FILE, WEIGHTS_FILE, "preprocessor_config.json"
UNUSED_WEIGHTS = re.compile("pooler|mask_token|num_batches_tracked|^text_")
"""Weights that do not affect a picture's hidden states. A classifier's file may have no pooler."""
PROBE_SIDE = 256
TIMM_RESNETS = {f"resnet{depth}" for depth in (18, 34, 50, 101, 152)}
RESNET_STAGES = 1, 2, 3, 4


class ImageEncoder:
    """A pretrained vision model that maps each picture to a sequence of fp16 vectors.

    Its weights are loaded on first use.
    """

    def __init__(
        self, name_or_path: Path, device: torch.device | None = None, allow_crop: bool = False
    ) -> None:
        """A model given by name is downloaded into Hugging Face's cache, unless it is there.

        The model sees the whole picture, unless `allow_crop` leaves its processor's crop in place.
        """
        require_extra("images", "transformers", "Reading pictures")
        self._name_or_path = name_or_path
        self._device = device
        self._allow_crop = allow_crop
        is_local = name_or_path.is_absolute() or name_or_path.exists()
        self._folder = name_or_path if is_local else _download(name_or_path)
        for name in (CONFIG_FILE, WEIGHTS_FILE):
            if not (self._folder / name).is_file():
                raise InputError(
                    f"{name_or_path} has no {name}. Give a Hugging Face model's folder."
                )
        paths = (self._folder / name for name in MODEL_FILES)
        self.files = [path for path in paths if path.is_file()]

    @cached_property
    def digest(self) -> str:
        """A hash of the model's files, and of whether its processor's crop is bypassed."""
        files = {path.name: file_sha256(path) for path in self.files}
        return content_hash(files, "uncropped") if self._uncropped_size else content_hash(files)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The positions and the width of every picture's vectors."""
        with self._error_context():
            positions, width = self([Image.new("RGB", (64, 64))])[0].shape
        return positions, width

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Vectors]:
        """Return the last hidden states of each square picture, of shape [positions, width]."""
        import torch

        options = {}
        if self._uncropped_size:
            # Resizing is taken over too, since some processors, such as ConvNeXt's, crop in it.
            pictures = [picture.resize(self._uncropped_size) for picture in pictures]
            options = {"do_resize": False, "do_center_crop": False}
        model = self._model
        pixels = self._processor(pictures, return_tensors="pt", **options).pixel_values
        pixels = pixels.to(model.device)
        with torch.inference_mode():
            hidden = model(pixels.contiguous(memory_format=torch.channels_last)).last_hidden_state
        if hidden.dim() == 4:  # a CNN's [pictures, channels, height, width]
            hidden = hidden.flatten(2).mT
        return list(hidden.half().cpu().numpy())

    @cached_property
    def _uncropped_size(self) -> tuple[int, int] | None:
        """The model's input width and height if a crop has to be bypassed, and otherwise None.

        A processor crops if a one-pixel border makes no difference to its output.
        """
        if self._allow_crop or self._timm_config:
            return None
        plain = Image.new("RGB", (PROBE_SIDE, PROBE_SIDE))
        bordered = ImageOps.expand(ImageOps.crop(plain, 1), 1, "white")
        with self._error_context():
            pixels = self._processor([plain, bordered], return_tensors="pt").pixel_values
        height, width = pixels.shape[-2:]
        return (width, height) if pixels[0].equal(pixels[1]) else None

    @cached_property
    def _timm_config(self) -> dict[str, Any] | None:
        """The model's configuration if it is one of timm's ResNets."""
        with self._error_context():
            config: dict[str, Any] = read_json(self._folder / CONFIG_FILE)
            return config if config.get("architecture") in TIMM_RESNETS else None

    @cached_property
    def _processor(self) -> Any:
        if self._timm_config:
            return _timm_processor(self._timm_config)
        processors = import_transformers_quietly().AutoImageProcessor
        return processors.from_pretrained(self._folder, **SAFE_LOAD_KWARGS)

    @cached_property
    def _model(self) -> Any:
        import torch

        if self._timm_config:
            model = _load_timm_resnet(self._folder / WEIGHTS_FILE)
        else:
            model = self._load_transformers_model()
        device = self._device or ("cuda" if torch.cuda.is_available() else "cpu")
        return model.eval().to(device, torch.float32)

    def _load_transformers_model(self) -> Any:
        """Load the vision model. Refuse a file that lacks weights, which would be left random."""
        model, loading_info = import_transformers_quietly().AutoModel.from_pretrained(
            self._folder, output_loading_info=True, **SAFE_LOAD_KWARGS
        )
        missing = [name for name in loading_info["missing_keys"] if not UNUSED_WEIGHTS.search(name)]
        if missing:
            raise InputError(
                f"{self._name_or_path} lacks the weights {min(missing)}. Fetch it again, or give "
                "another."
            )
        return getattr(model, "vision_model", model)  # CLIP reads text too

    @contextmanager
    def _error_context(self) -> Iterator[None]:
        """Turn any error in the block into an InputError that says that the model is unusable."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each model and processor has errors of its own
            raise InputError(
                f"{self._name_or_path} is no image encoder that opens without running code of its "
                f"own ({summarise_error(error)}). Give another, such as timm/resnet18.a1_in1k."
            ) from None


def _download(name: Path) -> Path:
    """Return the folder of a model in Hugging Face's cache, after downloading it if necessary."""
    hub = import_module("huggingface_hub")
    import_module("huggingface_hub.utils").disable_progress_bars()  # shown even for its cache
    try:
        return Path(hub.snapshot_download(str(name), allow_patterns=list(MODEL_FILES)))
    except Exception as error:  # the hub's or its client's
        raise InputError(
            f"{name} is no folder, and cannot be fetched from Hugging Face "
            f"({summarise_error(error)})."
        ) from None


def _timm_processor(config: dict[str, Any]) -> Any:
    """Return an image processor that resizes and normalises as timm's config says, with no crop."""
    pretrained = config["pretrained_cfg"]
    return import_transformers_quietly().ViTImageProcessorPil(
        size=dict(zip(("height", "width"), pretrained["input_size"][1:], strict=True)),
        resample=3,  # bicubic
        image_mean=pretrained["mean"],
        image_std=pretrained["std"],
    )


def _load_timm_resnet(file: Path) -> Any:
    """Return a `ResNetModel` with the sizes and the weights of timm's checkpoint.

    The networks are the same. timm itself needs torchvision, which loads only beside the one build
    of torch that it was made for.
    """
    from safetensors.torch import load_file

    transformers = import_transformers_quietly()
    weights = load_file(file)
    is_bottleneck = "layer1.0.conv3.weight" in weights
    last_conv = "conv3" if is_bottleneck else "conv2"
    blocks = [name for name in weights if name.endswith(".conv1.weight")]
    model = transformers.ResNetModel(
        transformers.ResNetConfig(
            embedding_size=len(weights["conv1.weight"]),
            hidden_sizes=[
                len(weights[f"layer{stage}.0.{last_conv}.weight"]) for stage in RESNET_STAGES
            ],
            depths=[
                len([name for name in blocks if name.startswith(f"layer{stage}.")])
                for stage in RESNET_STAGES
            ],
            layer_type="bottleneck" if is_bottleneck else "basic",
        )
    )
    model.load_state_dict(
        {
            _transformers_name(name): tensor
            for name, tensor in weights.items()
            if not name.startswith("fc.")
        }
    )
    return model


def _transformers_name(name: str) -> str:
    """Return the name in transformers' `ResNetModel` of a tensor in a timm ResNet's checkpoint."""
    match = re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)", name)
    if not match:
        return name
    stage, block, module_type, number, tensor = match.groups()
    module = "convolution" if module_type == "conv" or number == "0" else "normalization"
    if not stage:
        return f"embedder.embedder.{module}.{tensor}"
    branch = "shortcut" if module_type == "downsample." else f"layer.{int(number) - 1}"
    return f"encoder.stages.{int(stage) - 1}.layers.{block}.{branch}.{module}.{tensor}"
