"""The webhook link: the selected events, as HTTP requests from worker threads."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from kiosk.bridges.grants import Grant
from kiosk.bridges.link import DeliveryStats, Link
from kiosk.bridges.notifications import EventTranslator, Notification, create_grant_notification
from kiosk.bridges.webhook_client import WebhookClient, WebhookError
from kiosk.config import Config
from kiosk.config.bridges import EventType
from kiosk.events.schema import Event

EVENT_LIFETIME_S = 300
FIRST_RETRY_DELAY_S = 0.5  # doubles after each attempt


@dataclass(frozen=True, slots=True)
class _Job:
    notification: Notification
    get_remaining_s: Callable[[], float]

    @property
    def is_grant(self) -> bool:
        return self.notification.event_type is EventType.GRANTED


class WebhookLink(Link):
    """Grants have their own queue and thread, so that the retries of another event never delay one."""

    def __init__(self, config: Config, stats: DeliveryStats) -> None:
        self._config, self._stats = config.bridges.webhook, stats
        self._client = WebhookClient(self._config)
        self._translator = EventTranslator()
        self._last_error: str | None = None
        self._is_closed = threading.Event()
        self._results: queue.SimpleQueue[tuple[Notification, str | None]] = queue.SimpleQueue()
        self._grant_queue: queue.Queue[_Job] = queue.Queue(self._config.queue_size)
        self._event_queue: queue.Queue[_Job] = queue.Queue(self._config.queue_size)
        for jobs in (self._grant_queue, self._event_queue):
            threading.Thread(target=self._process_jobs, args=[jobs], daemon=True).start()

    @property
    def error_message(self) -> str | None:
        return self._last_error

    def send_grant(self, grant: Grant) -> None:
        self._enqueue_job(_Job(create_grant_notification(grant.event), lambda: grant.remaining_s))

    def forward_event(self, event: Event) -> None:
        deadline_s = time.monotonic() + EVENT_LIFETIME_S
        for notification in self._translator.translate_event(event):
            self._enqueue_job(_Job(notification, lambda: max(0.0, deadline_s - time.monotonic())))

    def poll_connection(self) -> None:
        while not self._results.empty():
            self._record_result(*self._results.get())

    def close(self) -> None:
        self._is_closed.set()
        self._grant_queue.shutdown(immediate=True)
        self._event_queue.shutdown(immediate=True)

    def _enqueue_job(self, job: _Job) -> None:
        if job.notification.event_type not in self._config.events:
            return
        try:
            (self._grant_queue if job.is_grant else self._event_queue).put_nowait(job)
        except queue.Full:
            self._record_result(job.notification, f"the queue is full (queue_size={self._config.queue_size})")

    def _record_result(self, notification: Notification, drop_reason: str | None) -> None:
        event_id, subject = notification.payload["id"], f"the `{notification.event_type}` event"
        if drop_reason:
            self._stats.record_drop(event_id, drop_reason, subject)
        else:
            self._stats.record_delivery(event_id, subject)

    def _process_jobs(self, jobs: queue.Queue[_Job]) -> None:
        while True:
            try:
                job = jobs.get()
            except queue.ShutDown:
                return
            self._results.put((job.notification, self._deliver_job(job)))

    def _deliver_job(self, job: _Job) -> str | None:
        """Return the reason that `job` was dropped, or None once it is delivered."""
        for attempt in count(1):
            if not job.get_remaining_s() or self._is_closed.is_set():
                break
            try:
                self._client.post_notification(job.notification, job.get_remaining_s)
            except WebhookError as error:
                self._last_error = str(error)
                # A grant is used once, so it is not repeated if the receiver may have acted on it.
                is_final = not error.is_retryable or (job.is_grant and error.may_have_arrived)
                if is_final or attempt == self._config.max_attempts:
                    return str(error)
                self._is_closed.wait(min(FIRST_RETRY_DELAY_S * 2 ** (attempt - 1), job.get_remaining_s()))
            else:
                self._last_error = None
                return None
        return "it expired before the receiver accepted it"
