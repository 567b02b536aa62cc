import os
import queue
import threading
from contextlib import contextmanager

import pytest
from azure.eventhub import (
    EventData,
    EventHubConsumerClient,
    EventHubProducerClient,
    exceptions,
)
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore
from azure.eventhub.extensions.checkpointstoreblob._vendor.storage.blob import (
    ContainerClient,
)


@pytest.fixture
def hub(stand_in, name):
    stand_in.control("create-hub", name=name, partitions=2, groups=["Worker"])
    return name


def producer(text, hub):
    return EventHubProducerClient.from_connection_string(
        text, eventhub_name=hub, retry_total=0
    )


def send(stand_in, hub, bodies, **where):
    with producer(stand_in.connection_string, hub) as client:
        client.send_batch([EventData(body) for body in bodies], **where)


@contextmanager
def reading(stand_in, hub, group="worker", store=None, **options):
    """Gives a function that returns the next event or error. With a store, each event is checkpointed."""
    client = EventHubConsumerClient.from_connection_string(
        stand_in.connection_string,
        group,
        eventhub_name=hub,
        retry_total=0,
        checkpoint_store=store,
        load_balancing_interval=1,
    )
    seen = queue.Queue()

    def on_event(context, event):
        if store:
            context.update_checkpoint(event)
        seen.put(event)

    options = {
        "starting_position": "-1",
        "on_error": lambda _, error: seen.put(error),
        **options,
    }
    threading.Thread(
        target=client.receive, args=[on_event], kwargs=options, daemon=True
    ).start()
    with client:
        yield lambda: seen.get(timeout=30)


def test_a_key_keeps_to_one_partition_whose_extent_can_be_read(stand_in, hub):
    send(stand_in, hub, ["a", "b"], partition_key="k")
    with producer(stand_in.connection_string, hub) as client:
        client.send_event(EventData("c"), partition_key="k")
        assert client.get_partition_ids() == ["0", "1"]
        stand_in.control("expire-events", name=hub, before=1)
        full, empty = sorted(
            map(client.get_partition_properties, "01"), key=lambda it: it["is_empty"]
        )
    assert (
        full["beginning_sequence_number"],
        full["last_enqueued_sequence_number"],
    ) == (1, 2)
    assert (empty["is_empty"], empty["last_enqueued_sequence_number"]) == (True, -1)
    with reading(stand_in, hub, partition_id=full["id"]) as next_one:
        b, c = next_one(), next_one()
    assert (b.body_as_str(), b.sequence_number, b.partition_key) == ("b", 1, b"k")
    assert (c.body_as_str(), c.offset) == ("c", full["last_enqueued_offset"])


def test_reading_starts_after_a_sequence_number_or_offset(stand_in, hub):
    send(stand_in, hub, ["a", "b", "c"], partition_id="1")
    with reading(stand_in, hub, partition_id="1", starting_position=0) as next_one:
        b = next_one()
    with reading(
        stand_in, hub, partition_id="1", starting_position=b.offset
    ) as next_one:
        assert (b.body_as_str(), next_one().body_as_str()) == ("b", "c")


def test_an_epoch_evicts_its_equal_and_shuts_out_the_rest_of_its_group(stand_in, hub):
    send(stand_in, hub, ["a"], partition_id="0")
    with reading(stand_in, hub, partition_id="0", owner_level=1) as first:
        assert first().body_as_str() == "a"
        for level in [None, 0]:
            with reading(stand_in, hub, partition_id="0", owner_level=level) as refused:
                assert "higher epoch" in str(refused())
        with reading(stand_in, hub, group="$Default", partition_id="0") as other_group:
            assert other_group().body_as_str() == "a"
        with reading(stand_in, hub, partition_id="0", owner_level=1) as second:
            assert second().body_as_str() == "a"
            assert "new receiver" in str(first())


def test_a_processor_resumes_at_its_checkpoint_in_azurite(stand_in, hub):
    storage = os.environ["STORAGE_CONNECTION_STRING"], hub.lower()
    ContainerClient.from_connection_string(*storage).create_container()
    for body in ["first", "second"]:
        send(stand_in, hub, [body], partition_id="0")
        store = BlobCheckpointStore.from_connection_string(*storage)
        with reading(stand_in, hub, store=store, partition_id="0") as next_one:
            assert next_one().body_as_str() == body


def test_what_is_missing_forbidden_or_throttled_is_refused(stand_in, hub):
    with reading(stand_in, hub, group="absent", partition_id="0") as next_one:
        assert "could not be found" in str(next_one())
    with (
        pytest.raises(exceptions.EventHubError),
        producer(stand_in.with_policy("listen"), hub) as client,
    ):
        client.send_event(EventData("a"))
    with pytest.raises(ValueError, match="size limit"):
        send(stand_in, hub, ["x" * 2**20])
    with producer(stand_in.connection_string, hub) as client:
        client.send_event(EventData("a"))
        stand_in.control("configure", creditsPerSecond=0)
        with pytest.raises(exceptions.EventHubError, match="throttled"):
            client.send_event(EventData("b"))
    partitions = stand_in.control("state")["hubs"][hub]["partitions"]
    assert [partition["events"] for partition in partitions] == [1, 0]
