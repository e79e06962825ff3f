"""Recordings made of ROS messages: kiosk's own MCAP files, and the RealSense SDK's .bag and .db3."""
