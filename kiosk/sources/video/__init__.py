"""Colour-only sources that FFmpeg decodes: video files, V4L2 webcams, and RTSP and HTTP streams."""
