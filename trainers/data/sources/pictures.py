"""Loading of pictures from a folder or a zip, and their encoding into vectors.

The user's own picture files or feature arrays are called "originals".
"""

from __future__ import annotations

import hashlib
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

from trainers.data.lines import is_zip
from trainers.data.sources.image_encoder import ImageEncoder
from trainers.data.sources.originals import FeatureFiles, OriginalsReader, open_zip, read_bytes
from trainers.data.sources.vectors import Vectors
from trainers.errors import InputError
from trainers.progress import heartbeat

if TYPE_CHECKING:
    import torch

MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
"""The accepted formats. Pillow would hand some others, such as EPS, to an outside program."""
MAX_SIDE = 768
THUMBNAIL_SIDE = 160
BATCH_SIZE = 8
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
UNSCALED_MODES = "F", "I"
"""Pillow's modes for float and signed or 32-bit samples, whose files do not say what is white."""
WHITE_LEVELS = 1, 255, 65_535
MIN_PEAK_SHARE = 1 / 8
"""A white level fits a picture whose brightest sample has at least this share of it."""
TIFF_SIGNATURES = b"II*\0", b"MM\0*"


class PictureReader(OriginalsReader):
    """A reader that computes the vectors of picture files with a frozen image encoder."""

    def __init__(self, encoder: ImageEncoder) -> None:
        self._encoder = encoder
        self.files = encoder.files
        self._cached_digests: list[str] = []
        self._cached_vectors: list[Vectors] = []

    @property
    def fingerprint(self) -> str:
        return self._encoder.digest

    @property
    def width(self) -> int:
        return self._encoder.shape[1]

    def positions(self, name: str) -> int:
        return self._encoder.shape[0]

    def digest(self, path: str) -> str:
        """Return a hash of the picture's file. Raise InputError if its header is faulty."""
        content = read_bytes(path)
        digest = hashlib.sha256(content).hexdigest()
        with _open_picture(path, content) as picture:
            # Under the bare digest, a store may hold features of such samples clipped to 8 bits.
            return f"{digest}-scaled" if picture.mode in UNSCALED_MODES else digest

    def check(self, path: str) -> None:
        load_picture(path, 1)

    def thumbnail(self, path: str) -> bytes:
        picture = load_picture(path, THUMBNAIL_SIDE)
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG")
        return buffer.getvalue()

    def read(self, names: Sequence[str]) -> list[Vectors]:
        """Encode the pictures at these paths.

        The last result is cached, since a teacher that rescores the student's output asks again.
        """
        digests = [self.digest(name) for name in names]
        if digests != self._cached_digests:
            vectors: list[Vectors] = []
            for start in range(0, len(names), BATCH_SIZE):
                heartbeat.beat()
                vectors += self._encoder(list(map(_load_square, names[start : start + BATCH_SIZE])))
            self._cached_digests = digests
            self._cached_vectors = vectors
        return self._cached_vectors


def open_originals(
    encoder: Path | None, width: int = 0, device: torch.device | None = None, *, allow_crop: bool
) -> OriginalsReader:
    """Return a reader of pictures if there is an image encoder, and otherwise of feature files."""
    return (
        PictureReader(ImageEncoder(encoder, device, allow_crop)) if encoder else FeatureFiles(width)
    )


def picture_names(container: Path) -> Iterator[str]:
    """Return the relative path of every file in a folder or a zip."""
    if is_zip(container):
        return (entry.filename for entry in open_zip(container).infolist() if not entry.is_dir())
    if not container.is_dir():
        raise InputError(f"{container} is neither a folder nor a zip. Check the path.")
    folders = os.walk(container, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in folders for name in names)
    return (path.relative_to(container).as_posix() for path in paths)


def load_picture(path: str, min_side: int) -> Image.Image:
    """Return a picture in RGB as a viewer shows it: upright, and on a white background.

    A JPEG may be decoded at a smaller size, down to `min_side` pixels, which is faster.
    """
    with _open_picture(path, read_bytes(path)) as opened:
        opened.draft("RGB", (min_side, min_side))
        picture = _apply_exif_orientation(opened)
        if picture.mode.startswith("I;16"):  # which `convert` would clip to white
            picture = picture.convert("I").point(lambda value: value / 256)
        elif picture.mode in UNSCALED_MODES:
            picture = _scale_to_8_bits(picture, path)
        white = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def _apply_exif_orientation(picture: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. Metadata that cannot be read is ignored, as viewers ignore it.

    `ImageOps.exif_transpose` also writes all the other tags again, and fails on a mistyped one.
    """
    picture.load()  # which turns a TIFF, and removes its tag
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        transpose = TRANSPOSE_BY_ORIENTATION.get(orientation)
    except Exception:  # Pillow has no one error for a malformed EXIF block
        return picture
    return picture if transpose is None else picture.transpose(transpose)


def _scale_to_8_bits(picture: Image.Image, path: str) -> Image.Image:
    """Scale samples by the usual white level that fits them. Raise InputError if none does."""
    samples = np.asarray(picture, np.float32)
    darkest = samples.min()
    brightest = samples.max()
    for white in WHITE_LEVELS:
        if darkest >= 0 and (brightest == 0 or MIN_PEAK_SHARE * white <= brightest <= white):
            return Image.fromarray(np.rint(samples * (255 / white)).astype(np.uint8))
    raise InputError(
        f"{path} has samples from {darkest:g} to {brightest:g}, so it is unclear which values are "
        "black and white. Save it with 8 or 16 bits a channel."
    )


def _load_square(path: str) -> Image.Image:
    """Return the picture resized to a square. It is not cropped: a caption may name any part."""
    picture = load_picture(path, MAX_SIDE)
    side = min(max(picture.size), MAX_SIDE)
    return picture.resize((side, side))


@contextmanager
def _open_picture(path: str, content: bytes) -> Iterator[Image.Image]:
    """Open a picture from its bytes, and turn any decoding error in the block into InputError.

    Only the header is read before the block, so a huge picture is refused at once.
    """
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=FORMATS) as picture,
        ):
            if picture.width * picture.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield picture
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of 64 megapixels. Make it smaller.") from None
    except InputError:
        raise
    except Exception:  # each of Pillow's decoders has errors of its own
        if content.startswith(TIFF_SIGNATURES):
            raise InputError(
                f"{path} is damaged, or is a kind of TIFF that cannot be read, such as colour in "
                "floats. Save it with 8 or 16 bits a channel, or leave it out."
            ) from None
        raise InputError(
            f"{path} is damaged, or is none of {', '.join(FORMATS)}. Replace it or leave it out."
        ) from None
