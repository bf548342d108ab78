"""Images in one folder for each class, loose or in a tar or zip, with or without train and test."""

import io
import math
import os
import tarfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from pocl_learning.data.arrays import Part, Parts
from pocl_learning.data.limits import (
    MAX_FILES,
    MAX_IMAGE_PIXELS,
    MAX_UNPACKED_BYTES,
    check_limit,
    check_zip,
    reading_as,
)
from pocl_learning.data.reading import Reading
from pocl_learning.data.records import Array
from pocl_learning.errors import BadInput

LONGEST_SIDE = 128
"""Images of mixed sizes are shrunk to fit this, unless `image_size` says otherwise."""

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_TRAIN, _TEST = ("train", "training"), ("test", "testing")
_VALIDATION = ("val", "valid", "validation")
_SIDEWAYS, _ORIENTATION = (5, 6, 7, 8), 0x0112

Name = PurePosixPath
Files = dict[Name, Path | bytes]
Form = tuple[tuple[int, int], bool]
"""An image's height and width, and whether it has colour."""


def read_images(path: Path, reading: Reading, shape: tuple[int, ...] | None) -> Parts:
    with reading_as(path, "a folder, tar or zip of images"):
        files = dict(sorted(_files(path), key=lambda file: file[0].parts))
    if not files and shape is None:
        raise BadInput(
            f"{path}: holds no images; put them in one folder for each class. For a table, give"
            " its own file, or a zip of it alone whose name ends in .csv.zip"
        )
    if shape and (len(shape) < 2 or shape[2:] not in ((), (1,), (3,))):
        raise BadInput(f"{path}: the task's records have the shape {shape}, which no image has")
    train, test = _train_and_test(path, list(files))
    files = {name: files[name] for name in (*train, *test)}
    x = _decode(path, files, shape) if shape else _decode_to_fit(path, files, reading)

    def part(names: list[Name], x: Array) -> Part:
        labels = np.array([name.parent.name for name in names], dtype=str)
        return Part(str(path), x, labels, [str(name) for name in names])

    return Parts(part(train, x[: len(train)]), part(test, x[len(train) :]) if test else None)


def _train_and_test(path: Path, names: list[Name]) -> tuple[list[Name], list[Name]]:
    """Validation images are the test part if there is no other, and else are trained on."""
    parts = {
        name: next((f for f in map(str.lower, name.parts[:-1]) if _is_part(f)), None)
        for name in names
    }
    found = set(parts.values())
    if found.isdisjoint(_TRAIN):
        return names, []
    if None in found:
        stray = next(name for name in names if parts[name] is None)
        raise BadInput(f"{path}, {stray}: lies outside train/ and test/; move it into one")
    tested = _VALIDATION if found.isdisjoint(_TEST) else _TEST
    return [n for n in names if parts[n] not in tested], [n for n in names if parts[n] in tested]


def _is_part(folder: str) -> bool:
    return folder in (*_TRAIN, *_TEST, *_VALIDATION)


def _is_image(name: Name) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
    return name.suffix.lower() in _SUFFIXES and not hidden


def _files(path: Path) -> Iterator[tuple[Name, Path | bytes]]:
    """Every image by its name. An archive is read in memory, so no name in it is ever a path."""
    if path.is_dir():
        yield from _walk(path)
    elif path.suffix.lower() in _SUFFIXES:
        yield Name(path.name), path
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            check_zip(path, archive, MAX_UNPACKED_BYTES)
            names = filter(lambda name: _is_image(Name(name)), archive.namelist())
            yield from ((Name(name), archive.read(name)) for name in names)
    else:
        yield from _untar(path)


def _walk(path: Path) -> Iterator[tuple[Name, Path]]:
    def fail(error: OSError) -> None:
        raise error

    count = 0
    for folder, folders, files in os.walk(path, onerror=fail, followlinks=True):
        here = Path(folder)
        # A link to a folder above would list its images over and over.
        above = {parent.resolve() for parent in (here, *here.parents)}
        folders[:] = [name for name in folders if (here / name).resolve() not in above]
        count += len(folders) + len(files)
        check_limit(path, count, MAX_FILES, "files")
        for file in files:
            if _is_image(name := Name(*here.relative_to(path).parts, file)):
                yield name, here / file


def _untar(path: Path) -> Iterator[tuple[Name, bytes]]:
    size = 0
    with tarfile.open(path) as archive:
        for count, member in enumerate(archive, start=1):
            size += member.size
            check_limit(path, count, MAX_FILES, "files")
            check_limit(path, size, MAX_UNPACKED_BYTES, "unpacked bytes")
            if member.isdir() or not _is_image(Name(member.name)):
                continue
            file = archive.extractfile(member) if member.isfile() else None
            if file is None:
                raise BadInput(
                    f"{path}, {member.name}: is a link; pack the files themselves"
                    " (tar --dereference --hard-dereference)"
                )
            yield Name(member.name), file.read()


def _open(path: Path, name: Name, content: Path | bytes) -> Image.Image:
    """An image whose header has been checked, and whose pixels are not yet decoded."""
    where = f"{path}, {name}"
    if isinstance(content, Path):
        check_limit(where, content.stat().st_size, 8 * MAX_IMAGE_PIXELS, "bytes", "shrink it")
        content = content.read_bytes()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    check_limit(where, image.width * image.height, MAX_IMAGE_PIXELS, "pixels", "shrink it")
    return image


def _decode(path: Path, files: Files, shape: tuple[int, ...]) -> Array:
    x = _make_room(path, files, shape)
    for at, (name, content) in enumerate(files.items()):
        with reading_as(f"{path}, {name}", "an image"):
            x[at] = _pixels(_open(path, name, content), shape)
    return x


def _decode_to_fit(path: Path, files: Files, reading: Reading) -> Array:
    """In the shape that suits them all. While they are alike, one pass measures and decodes."""
    forms: Counter[Form] = Counter()
    x = None
    for at, (name, content) in enumerate(files.items()):
        if not name.parent.name or _is_part(name.parent.name.lower()):
            raise BadInput(f"{path}, {name}: has no class; move it into a folder named for one")
        with reading_as(f"{path}, {name}", "an image"):
            image = _open(path, name, content)
            forms[_form_of(image)] += 1
            if at == 0:
                shape = _fit(forms, reading)
                # If it is too large, later images may yet lead to a smaller shape.
                if len(files) * math.prod(shape) <= MAX_UNPACKED_BYTES:
                    x = _make_room(path, files, shape)
            if x is not None and len(forms) == 1:
                x[at] = _pixels(image, x.shape[1:])
    return x if x is not None and len(forms) == 1 else _decode(path, files, _fit(forms, reading))


def _make_room(path: Path, files: Files, shape: tuple[int, ...]) -> Array:
    size = len(files) * math.prod(shape)
    check_limit(path, size, MAX_UNPACKED_BYTES, "bytes of pixels", "set a smaller `image_size`")
    return np.empty((len(files), *shape), np.uint8)


def _form_of(image: Image.Image) -> Form:
    sideways = "exif" in image.info and image.getexif().get(_ORIENTATION) in _SIDEWAYS
    size = image.size if sideways else (image.height, image.width)
    return size, Image.getmodebase(image.mode) != "L"


def _fit(forms: Counter[Form], reading: Reading) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    for (size, _), count in forms.items():
        sizes[size] += count
    height, width = reading.image_size or max(sizes, key=lambda size: (sizes[size], size))
    if reading.image_size is None and len(sizes) > 1:
        shrink = min(1.0, LONGEST_SIDE / max(height, width))
        height, width = max(1, round(height * shrink)), max(1, round(width * shrink))
    return (height, width, 3) if any(colour for _, colour in forms) else (height, width)


def _pixels(image: Image.Image, shape: tuple[int, ...]) -> Array:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys to 255.
        image = Image.fromarray((np.clip(np.asarray(image), 0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode, size = "RGB" if shape[2:] == (3,) else "L", (shape[1], shape[0])
    if (image.mode, image.size) != (mode, size):
        image = image.convert(mode).resize(size, Image.Resampling.BILINEAR)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)
