"""Imported once by the fork server, so that each command starts with its libraries and kernels loaded."""

import gc
from importlib import import_module

from kiosk import Recognizer, cli
from kiosk.daemon.setup import limit_thread_pools
from kiosk.runtime.scratch import create_scratch_directory
from kiosk.site import create_site

for module_name in (
    "kiosk.console.supervisor",
    "kiosk.daemon.serve",
    "kiosk.enrolment.lists",
    "kiosk.replay.player",
    "kiosk.sources.camera",
    "kiosk.store.backup",
    "tools.fault_campaign.worker",
):
    import_module(module_name)
import_module("kiosk.sources.ros.messages").get_ros2_typestore()
cli.build_app()
limit_thread_pools()
with create_scratch_directory() as directory, Recognizer.open(create_site(directory)) as recognizer:
    recognizer.warm_up()
gc.freeze()  # a collection in a forked process would copy every page
