"""Open3D's directory layout: `color/` or `image/`, `depth/`, and a camera file. It has no timestamps."""

from pathlib import Path

from kiosk.errors import KioskError
from kiosk.frames import Intrinsics
from kiosk.sources.files import add_error_context, build_intrinsics, get_natural_sort_key, read_json_object
from kiosk.sources.rig import round_float32
from kiosk.sources.stills import PHOTO_SUFFIXES

COLOR_DIRECTORIES = ("color", "image", "rgb")
CAMERA_FILES = ("camera_intrinsic.json", "intrinsic.json", "camera_primesense.json")
DEFAULT_FPS, MIN_FPS, MAX_FPS = 30.0, 0.1, 300
DEFAULT_DEPTH_SCALE = 1000.0  # Depth units per metre.

type ImagePair = tuple[float, str, str | None]  # A timestamp, and the relative colour and depth paths.


def find_color_directory(directory: Path) -> Path | None:
    return next((directory / name for name in COLOR_DIRECTORIES if (directory / name).is_dir()), None)


def read_camera_file(directory: Path) -> tuple[Intrinsics, float]:
    """Return the intrinsics and the frame rate."""
    path = next((directory / name for name in CAMERA_FILES if (directory / name).exists()), None)
    if path is None:
        raise KioskError(
            f"{directory}: has neither rgb.txt (TUM) nor {' or '.join(CAMERA_FILES[:2])} (Open3D)"
        )
    values = read_json_object(path)
    with add_error_context(path):
        match values.get("intrinsic_matrix"):
            case [fx, _, 0, _, fy, 0, cx, cy, 1]:
                values |= {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
            case _:
                raise KioskError("intrinsic_matrix must be column-major: [fx, 0, 0, 0, fy, 0, cx, cy, 1]")
        depth_scale, fps = values.get("depth_scale", DEFAULT_DEPTH_SCALE), values.get("fps") or DEFAULT_FPS
        if not (isinstance(depth_scale, float) and 99 < depth_scale <= 100_000):
            raise KioskError(f"depth_scale is {depth_scale!r:.20}; it must be 100 to 100000 units a metre")
        if not (isinstance(fps, float) and MIN_FPS <= fps <= MAX_FPS):
            raise KioskError(f"fps is {fps!r:.20}; it must be {MIN_FPS} to {MAX_FPS}")
        return build_intrinsics(values | {"depth_unit_m": round_float32(1 / depth_scale)}), fps


def list_image_pairs(color_directory: Path, fps: float) -> list[ImagePair]:
    """Pair the images by file name or, if no names match, by order, as Open3D does."""
    depth_directory = color_directory.with_name("depth")
    colors, depths = _list_images(color_directory), _list_images(depth_directory)
    depths_by_stem = {Path(name).stem: name for name in depths}
    paired_depths = [depths_by_stem.get(Path(name).stem) for name in colors]
    if not any(paired_depths):
        if len(colors) != len(depths):
            raise KioskError(
                f"{depth_directory}: its {len(depths)} images match the {len(colors)} colour images "
                "neither by name nor by count"
            )
        paired_depths = list(depths)
    return [(index / fps, color, paired_depths[index]) for index, color in enumerate(colors)]


def _list_images(directory: Path) -> list[str]:
    with add_error_context(directory):
        names = [
            f"{directory.name}/{path.name}"
            for path in directory.iterdir()
            if path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith(".")
        ]
        if not names:
            raise KioskError("contains no images")
    return sorted(names, key=get_natural_sort_key)
