"""Video files for tests, encoded by FFmpeg."""

from fractions import Fraction
from itertools import chain

import av


def write_video(
    path, images, fps=15, *, codec="libx264", options=None, configure_stream=None, **open_options
):
    """Encode the RGB arrays `images`. The container format follows from the suffix of `path`."""
    images = iter(images)
    first_image = next(images)
    with av.open(str(path), "w", **open_options) as container:
        default_options = {"preset": "ultrafast", "crf": "18"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=fps, options=default_options | (options or {}))
        stream.cctx.height, stream.cctx.width = first_image.shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if configure_stream:
            configure_stream(stream)
        for index, image in enumerate(chain([first_image], images)):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
