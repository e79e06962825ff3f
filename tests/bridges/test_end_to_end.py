"""A recording of simulated visitors, through `kiosk run`, to libosdp's panel and to mosquitto."""

import signal
import time
from contextlib import ExitStack
from dataclasses import replace

from kiosk.simulator import empty, still
from kiosk.simulator.attacks import print_attack
from kiosk.sources.ros.mcap_writer import write_mcap
from tests.support.bridges import BridgeProcess, write_secret
from tests.support.daemon import RunningDaemon, create_enrolled_site
from tests.support.mosquitto import Mosquitto, MqttSubscriber
from tests.support.panel import OSDP_KEY, Panel, PtyChannel
from tests.support.waiting import wait_until

CARD_BITS = "1" + "11010100" + "0001101110000001" + "0"  # facility 212, card 7041
FPS = 8


def write_recording(path, *visits):
    """For each (frame, gap_s) of `visits`, write the frame six times, and then `gap_s` of empty frames."""
    empty_frame = empty(1)[0]
    frames = [
        frame
        for visitor_frame, gap_s in visits
        for frame in [visitor_frame] * 6 + [empty_frame] * round(gap_s * FPS)
    ]
    write_mcap(path, (replace(frame, time_s=index / FPS) for index, frame in enumerate(frames)))
    return path


def test_one_read_and_one_message_per_grant_and_none_for_a_denial_or_after_an_outage(tmp_path):
    genuine, attack = still(1), print_attack(still(1), "flat", 0)
    recording = write_recording(
        tmp_path / "visits.mcap", (genuine, 1), (attack, 2), (genuine, 2), (genuine, 0)
    )
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path / "broker"))
        subscriber = stack.enter_context(MqttSubscriber(broker))
        site = create_enrolled_site(
            tmp_path / "site",
            events={"grant_life_s": 1},
            bridges={
                "osdp": {"port": "tty", "facility": 212},
                "mqtt": {"host": "127.0.0.1", "port": broker.port},
                "relay": {"chip": "chip", "line": 17, "active_low": False},
            },
        )
        assert site.run_kiosk("people", "set", "staff-01", "--card", "7041").exit_code == 0
        write_secret(site.directory / "osdp.key", OSDP_KEY.hex())
        (site.directory / "chip").touch()
        channel = PtyChannel(site.directory / "tty")
        stack.callback(channel.disconnect_port)
        osdp_bridge, mqtt_bridge = (
            stack.enter_context(BridgeProcess(site, name, "--act-on-replays")) for name in ("osdp", "mqtt")
        )
        relay_bridge = stack.enter_context(BridgeProcess(site, "relay"))
        osdp_bridge.wait_for_health(state="no_link")
        panel = stack.enter_context(Panel(channel))
        for bridge in (osdp_bridge, mqtt_bridge, relay_bridge):
            bridge.wait_for_link()
        daemon = stack.enter_context(RunningDaemon(site, recording))

        first_grant = daemon.wait_for_event("decision", outcome="granted")
        daemon.wait_for_event("decision", outcome="denied")
        wait_until(lambda: subscriber.get_objects("denial"))
        assert panel.card_reads == [CARD_BITS]
        assert [grant["id"] for grant in subscriber.get_grants()] == [first_grant.id]

        with panel.pause_polling():
            broker.process.send_signal(signal.SIGSTOP)
            dropped_grant = daemon.wait_for_event("decision", outcome="granted")
            time.sleep(max(0, dropped_grant.expires.timestamp() - time.time()) + 0.1)
            broker.process.send_signal(signal.SIGCONT)

        last_grant = daemon.wait_for_event("decision", outcome="granted")
        assert daemon.wait_for_exit() == 0
        for bridge in (osdp_bridge, mqtt_bridge):
            bridge.wait_for_health(delivered=2, dropped=1)
        wait_until(lambda: len(panel.card_reads) > 1)
        assert panel.card_reads == [CARD_BITS] * 2
        assert [grant["id"] for grant in subscriber.get_grants()] == [first_grant.id, last_grant.id]
        assert [visit["event_type"] for visit in subscriber.get_objects("visit")][:2] == [
            "arrived",
            "departed",
        ]
        assert "ON" in [presence["state"] for presence in subscriber.get_objects("presence")]
        wait_until(lambda: subscriber.get_objects("presence")[-1]["state"] == "OFF")
        relay_bridge.wait_for_health(delivered=0, dropped=3)  # it runs without --act-on-replays
        assert mqtt_bridge.stop(signal.SIGHUP) == 0
