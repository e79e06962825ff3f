"""A sequential read of a stream, in batches."""

from collections.abc import AsyncIterator
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo

from kiosk.errors import KioskError
from kiosk.fleet import connection

_BATCH_SIZE = 256
_MAX_CONSUMER_ATTEMPTS = 6


async def scan_stream(
    jetstream: JetStreamContext, stream_name: str, config: ConsumerConfig
) -> AsyncIterator[Msg]:
    """Yield the messages that `config` selects and that exist when the scan starts."""
    config = config.evolve(ack_policy=AckPolicy.NONE, inactive_threshold=600, mem_storage=True)
    consumer = await _add_consumer(jetstream, stream_name, config)
    subscription = await jetstream.pull_subscribe_bind(consumer.name, stream_name)
    remaining_count, received_count = consumer.num_pending or 0, 0
    while remaining_count:
        batch_size = min(remaining_count, _BATCH_SIZE)
        for message in await subscription.fetch(batch_size, 2 * connection.REQUEST_TIMEOUT_S):
            received_count += 1
            if message.metadata.sequence.consumer != received_count:
                raise KioskError(f"the server skipped a message of stream {stream_name}; try again")
            remaining_count = min(remaining_count - 1, message.metadata.num_pending)
            yield message
    await subscription.unsubscribe()
    await jetstream.delete_consumer(stream_name, consumer.name)


async def _add_consumer(
    jetstream: JetStreamContext, stream_name: str, config: ConsumerConfig
) -> ConsumerInfo:
    # A cluster assigns the consumer to a random server, which may be one that has just failed.
    for _ in range(_MAX_CONSUMER_ATTEMPTS - 1):
        with suppress(TimeoutError):
            return await jetstream.add_consumer(stream_name, config)
    return await jetstream.add_consumer(stream_name, config)
