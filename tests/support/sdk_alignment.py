"""Registration of a recording's depth by the SDK itself, as a reference.

Its playback can crash the interpreter during teardown, so it runs in a process that exits without teardown.
"""

import os
import subprocess
import sys

import numpy as np
import pyrealsense2 as rs


def align_with_sdk(recording, output_directory):
    """Return the raw and aligned depth images, and the rotation and translation from colour to depth."""
    subprocess.run(
        [sys.executable, "-P", __file__, recording, output_directory / "aligned.npz"], check=True, timeout=120
    )
    with np.load(output_directory / "aligned.npz") as arrays:
        return tuple(arrays.values())


if __name__ == "__main__":
    sdk_config, pipeline = rs.config(), rs.pipeline()
    sdk_config.enable_device_from_file(sys.argv[1])
    profile = pipeline.start(sdk_config)
    extrinsics = profile.get_stream(rs.stream.color).get_extrinsics_to(profile.get_stream(rs.stream.depth))
    frames = pipeline.wait_for_frames()
    aligned = rs.align(rs.stream.color).process(frames)
    raw_depth, aligned_depth = (
        np.array(frameset.get_depth_frame().get_data()) for frameset in (frames, aligned)
    )
    np.savez(sys.argv[2], raw_depth, aligned_depth, extrinsics.rotation, extrinsics.translation)
    os._exit(0)
