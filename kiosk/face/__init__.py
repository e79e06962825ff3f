"""From a frame to canonical faces: heads, nose tip, pose, quality and liveness."""
