"""Takes each frame through the recogniser, and publishes its results, presence and alerts."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from kiosk.daemon.alerts import create_visitor_alert, list_restriction_alerts
from kiosk.daemon.dispatcher import EventDispatcher
from kiosk.daemon.presence import PresenceTable, get_person_status
from kiosk.daemon.view import FaceInView
from kiosk.decisions import Outcome, Reason
from kiosk.events.schema import Alert, DecisionEvent, Presence
from kiosk.frames import Frame
from kiosk.recognizer import Recognizer
from kiosk.store import StoreError
from kiosk.visits.tracker import TrackingResult

MAX_CONSECUTIVE_BAD_FRAMES = 10


class FrameProcessor:
    def __init__(self, recognizer: Recognizer, dispatcher: EventDispatcher, *, is_replay: bool) -> None:
        self.latest_frame: Frame | None = None  # None while the stream is interrupted
        self.bad_frame_count = 0
        self.error_message: str | None = None  # set during a run of bad frames
        self._recognizer, self._dispatcher, self._is_replay = recognizer, dispatcher, is_replay
        self._capture_store_error = dispatcher.store_monitor.capture_error
        self._presence = PresenceTable(is_replay=is_replay)
        self._consecutive_bad_count = 0
        self._time_s = 0.0  # of the last good frame
        self._restrictions = list_restriction_alerts(recognizer.store, datetime.now(UTC), is_replay=is_replay)
        self._presence.synchronize_sightings(recognizer.store)
        self._update_restrictions(datetime.now(UTC))

    @property
    def warnings(self) -> list[str]:
        """The restrictions on the whole door."""
        return [alert.detail for alert in self._restrictions.values() if alert.person is None]

    def process_frame(self, frame: Frame) -> None:
        """A frame that raises is skipped and counted. A run of them ends the open visits."""
        now = datetime.now(UTC)
        with self._capture_store_error():
            try:
                results = self._recognizer.track_frame(frame)
            except StoreError:
                self.latest_frame = frame
                raise
            except Exception as error:  # whatever a frame's content causes, the door must stay in service
                self._skip_bad_frame(error)
                return
            self._presence.has_changed |= self.latest_frame is None
            self.latest_frame, self._time_s = frame, frame.time_s
            self._consecutive_bad_count, self.error_message = 0, None
            self._dispatch_results(results, now)

    def close_visits(self) -> None:
        """End the open visits, because the stream has stopped."""
        self._presence.has_changed |= self.latest_frame is not None
        self.latest_frame = None
        with self._capture_store_error():
            self._dispatch_results(self._recognizer.close_tracks(), datetime.now(UTC))

    def replace_recognizer(self, recognizer: Recognizer) -> None:
        """Continue the open visits with `recognizer`, unless its mode differs."""
        if recognizer.config.mode is not self._recognizer.config.mode:
            self.close_visits()
        recognizer.take_over_visits(self._recognizer)
        self._recognizer = recognizer
        self._presence.invalidate_sightings()

    def run_maintenance(self, now: datetime) -> None:
        """Apply other processes' changes to the store, and save the sightings."""
        store = self._recognizer.store
        self._update_restrictions(now)
        for visitor in self._presence.refresh_visitors(store, now):
            # At a door, a single entry ends with its own grant.
            if visitor.is_identified and visitor.outcome is Outcome.SEEN:
                self._publish_alert(create_visitor_alert(visitor))
        self._presence.synchronize_sightings(store)

    def get_presence(self) -> Presence:
        return self._presence.get_snapshot(has_frames=self.latest_frame is not None)

    def publish_presence(self, *, even_if_unchanged: bool = False) -> None:
        if self._presence.has_changed or even_if_unchanged:
            self._presence.has_changed = False
            self._dispatcher.publish_presence(self.get_presence())

    def get_visible_faces(self) -> list[FaceInView]:
        visitors = self._presence.visitors
        return [FaceInView.from_track(track, visitors) for track in self._recognizer.visible_tracks]

    def _dispatch_results(self, results: Iterable[TrackingResult], now: datetime) -> None:
        open_visits = self._recognizer.tracker.get_open_visits()
        for result in results:
            event = self._dispatcher.dispatch_result(result, self._recognizer.policy, now)
            if isinstance(event, DecisionEvent) and event.visit is not None:
                visit = open_visits.get(event.visit)
                duration = timedelta(seconds=self._time_s - visit.started_s if visit else 0)
                self._add_visitor(event, event.visit, now - duration)
        self._presence.update_visits(open_visits, self._time_s, now)

    def _add_visitor(self, event: DecisionEvent, visit_number: int, since: datetime) -> None:
        status = None
        with self._capture_store_error():  # the other results of this frame must still be published
            status = get_person_status(self._recognizer.store, event.person, event.time)
            self._update_restrictions(event.time)
        visitor = self._presence.add_decision(event, visit_number, since, status)
        if event.outcome is not Outcome.GRANTED:
            self._publish_alert(create_visitor_alert(visitor))

    def _update_restrictions(self, now: datetime) -> None:
        recognizer = self._recognizer
        increases = recognizer.policy.get_threshold_increases(now, is_replay=self._is_replay)
        recognizer.tracker.context.threshold_increases = increases
        alerts = list_restriction_alerts(recognizer.store, now, is_replay=self._is_replay)
        for key, alert in alerts.items():
            if key not in self._restrictions:
                self._publish_alert(alert)
        self._restrictions = alerts

    def _publish_alert(self, alert: Alert | None) -> None:
        if alert and alert.kind in self._recognizer.config.events.alerts:
            self._dispatcher.publish_alert(alert)

    def _skip_bad_frame(self, error: Exception) -> None:
        self.bad_frame_count += 1
        self._consecutive_bad_count += 1
        if self._consecutive_bad_count == MAX_CONSECUTIVE_BAD_FRAMES:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            self.error_message = f"{MAX_CONSECUTIVE_BAD_FRAMES} consecutive frames were unusable: {cause}"
            decision_count = self._dispatcher.decision_count
            self.close_visits()
            if self._dispatcher.decision_count == decision_count:
                refusal = self._recognizer.pipeline.settings.create_refusal(Reason.CAMERA_FAULT)
                self._dispatch_results([refusal], datetime.now(UTC))
