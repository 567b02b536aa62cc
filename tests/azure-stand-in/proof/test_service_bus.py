import time
from datetime import UTC, datetime, timedelta

import pytest
from azure.core.exceptions import (
    ClientAuthenticationError,
    ResourceExistsError,
    ResourceNotFoundError,
)
from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusClient, exceptions
from azure.servicebus import ServiceBusMessage as Message
from azure.servicebus.management import ServiceBusAdministrationClient

SECOND = timedelta(seconds=1)
REFUSED = (
    exceptions.ServiceBusAuthenticationError,
    exceptions.ServiceBusAuthorizationError,
)


def administrator(stand_in, policy="manage"):
    text = stand_in.with_policy(policy)
    return ServiceBusAdministrationClient.from_connection_string(
        text, connection_verify=stand_in.authority
    )


def connect(text):
    return ServiceBusClient.from_connection_string(text, retry_total=0)


@pytest.fixture
def admin(stand_in):
    return administrator(stand_in)


@pytest.fixture
def client(stand_in):
    with connect(stand_in.connection_string) as client:
        yield client


def send(client, name, *messages):
    with client.get_queue_sender(name) as sender:
        sender.send_messages(messages[0] if len(messages) == 1 else list(messages))


def one(receiver):
    (message,) = receiver.receive_messages(max_wait_time=20)
    return message


def dead_letters(client, name):
    with client.get_queue_receiver(name, sub_queue="deadletter") as receiver:
        return receiver.peek_messages(10)


def test_entities_are_created_read_changed_and_deleted(stand_in, admin, name):
    with pytest.raises(ResourceNotFoundError):
        admin.get_queue(name)
    admin.create_queue(
        name, lock_duration=7 * SECOND, max_delivery_count=3, requires_session=True
    )
    with pytest.raises(ResourceExistsError):
        admin.create_queue(name.lower())
    queue = admin.get_queue(name)
    assert (queue.lock_duration, queue.max_delivery_count, queue.requires_session) == (
        7 * SECOND,
        3,
        True,
    )
    admin.update_queue(queue, max_delivery_count=4)
    assert admin.get_queue(name).max_delivery_count == 4
    with pytest.raises(ClientAuthenticationError):
        administrator(stand_in, "send-listen").get_queue(name)
    admin.delete_queue(name)
    with pytest.raises(ResourceNotFoundError):
        admin.get_queue(name)


def test_a_batch_arrives_in_order_with_its_properties_and_is_counted(
    admin, client, name
):
    admin.create_queue(name)
    first = Message(
        b"\xff\x00",
        message_id="a",
        subject="s",
        application_properties={"n": -5, "é": "ü"},
    )
    send(client, name, first, Message("x" * 200_000))
    assert admin.get_queue_runtime_properties(name).active_message_count == 2
    with client.get_queue_receiver(name) as receiver:
        assert [message.sequence_number for message in receiver.peek_messages(5)] == [
            1,
            2,
        ]
        message = one(receiver)
        assert (b"".join(message.body), message.message_id, message.subject) == (
            b"\xff\x00",
            "a",
            "s",
        )
        assert message.application_properties == {b"n": -5, "é".encode(): "ü".encode()}
        receiver.complete_message(message)
        assert str(one(receiver)) == "x" * 200_000
    assert admin.get_queue_runtime_properties(name).active_message_count == 1


def test_a_topic_copies_to_the_subscriptions_that_exist(admin, client, name):
    admin.create_topic(name)
    with client.get_topic_sender(name) as sender:
        for subscription in ["early", "late"]:
            admin.create_subscription(name, subscription)
            sender.send_messages(Message(subscription))
    assert admin.get_topic_runtime_properties(name).subscription_count == 2
    assert (
        admin.get_subscription_runtime_properties(name, "early").active_message_count
        == 2
    )
    with client.get_subscription_receiver(
        name, "late", receive_mode="receiveanddelete"
    ) as receiver:
        assert str(one(receiver)) == "late"
    assert (
        admin.get_subscription_runtime_properties(name, "late").active_message_count
        == 0
    )


def test_a_lock_lasts_while_renewed_and_an_expiry_counts(admin, client, name):
    admin.create_queue(name, lock_duration=3 * SECOND)
    send(client, name, Message("job"))
    with (
        client.get_queue_receiver(name) as receiver,
        client.get_queue_receiver(name) as rival,
    ):
        message = one(receiver)
        for _ in range(4):
            time.sleep(1)
            until = receiver.renew_message_lock(message)
        again = one(rival)
        assert datetime.now(UTC) >= until - SECOND / 10
        assert (message.delivery_count, again.delivery_count) == (0, 1)


def test_a_lost_lock_cannot_be_renewed_or_settled(stand_in, admin, client, name):
    admin.create_queue(name)
    send(client, name, Message("job"))
    with client.get_queue_receiver(name) as receiver:
        message = one(receiver)
        stand_in.control("lose-locks")
        with pytest.raises(exceptions.MessageLockLostError):
            receiver.renew_message_lock(message)
        with pytest.raises(exceptions.ServiceBusError):
            receiver.complete_message(message)
        assert one(receiver).delivery_count == 0


def test_dead_letters_come_from_the_delivery_limit_the_receiver_and_expiry(
    admin, client, name
):
    admin.create_queue(
        name, max_delivery_count=2, dead_lettering_on_message_expiration=True
    )
    send(
        client,
        name,
        Message("stale", time_to_live=SECOND),
        Message("failing"),
        Message("bad"),
    )
    time.sleep(1.1)
    with client.get_queue_receiver(name) as receiver:
        for _ in range(2):
            receiver.abandon_message(one(receiver))
        receiver.dead_letter_message(
            one(receiver), reason="why", error_description="how"
        )
    reasons = {
        str(letter): letter.dead_letter_reason for letter in dead_letters(client, name)
    }
    assert reasons == {
        "stale": "TTLExpiredException",
        "failing": "MaxDeliveryCountExceeded",
        "bad": "why",
    }
    assert admin.get_queue_runtime_properties(name).dead_letter_message_count == 3


def test_a_deferred_message_is_fetched_by_number_and_settled_by_token(
    admin, client, name
):
    admin.create_queue(name)
    send(client, name, Message("later"))
    with client.get_queue_receiver(name) as receiver:
        receiver.defer_message(one(receiver))
        (message,) = receiver.receive_deferred_messages([1])
        receiver.dead_letter_message(message, reason="by token")
    assert [letter.dead_letter_reason for letter in dead_letters(client, name)] == [
        "by token"
    ]


def test_scheduled_messages_wait_and_can_be_cancelled(admin, client, name):
    admin.create_queue(name)
    due = datetime.now(UTC) + 2 * SECOND
    with client.get_queue_sender(name) as sender:
        sender.send_messages(Message("due", scheduled_enqueue_time_utc=due))
        numbers = sender.schedule_messages(Message("cancelled"), due + 3600 * SECOND)
        with client.get_queue_receiver(name) as receiver:
            assert str(one(receiver)) == "due"
        assert datetime.now(UTC) >= due - SECOND / 10
        assert admin.get_queue_runtime_properties(name).scheduled_message_count == 1
        sender.cancel_scheduled_messages(numbers)
    assert admin.get_queue_runtime_properties(name).scheduled_message_count == 0


def test_a_session_has_one_receiver_and_keeps_its_order_and_state(admin, client, name):
    admin.create_queue(name, requires_session=True)
    with pytest.raises(exceptions.ServiceBusError, match="SessionId"):
        send(client, name, Message("no session"))
    for text in ["a1", "b1", "a2"]:
        send(client, name, Message(text, session_id=text[0]))

    def accept(session):
        return client.get_queue_receiver(name, session_id=session, max_wait_time=2)

    with accept(NEXT_AVAILABLE_SESSION) as a, accept(NEXT_AVAILABLE_SESSION) as b:
        assert (a.session.session_id, b.session.session_id) == ("a", "b")
        assert (
            30 * SECOND < a.session.locked_until_utc - datetime.now(UTC) <= 61 * SECOND
        )
        assert a.session.renew_lock() > datetime.now(UTC)
        a.session.set_state("half")
        a.complete_message(one(a))
        assert str(one(a)) == "a2"
        with pytest.raises(exceptions.SessionCannotBeLockedError), accept("a"):
            pass
        with (
            pytest.raises(exceptions.OperationTimeoutError),
            accept(NEXT_AVAILABLE_SESSION),
        ):
            pass
    with accept("a") as a:
        message = one(a)
        assert (str(message), message.delivery_count, a.session.get_state()) == (
            "a2",
            0,
            b"half",
        )


def test_keys_rights_and_names_are_checked(stand_in, admin, client, name):
    with pytest.raises(exceptions.ServiceBusError, match="could not be found"):
        send(client, name, Message("job"))
    admin.create_queue(name)
    wrong_key = stand_in.connection_string.replace(
        "SharedAccessKey=", "SharedAccessKey=x"
    )
    for text in [wrong_key, stand_in.with_policy("listen")]:
        with pytest.raises(REFUSED), connect(text) as refused:
            send(refused, name, Message("job"))
    with connect(stand_in.with_policy("send")) as allowed:
        send(allowed, name, Message("job"))
    assert admin.get_queue_runtime_properties(name).active_message_count == 1


def test_a_bearer_token_works_for_its_audience_until_it_expires(stand_in, admin, name):
    admin.create_queue(name)

    def entra(**token):
        credential = stand_in.credential(**token)
        # The SDK keeps an address's port only without TLS.
        return ServiceBusClient(
            stand_in.address, credential, retry_total=0, use_tls=False
        )

    with pytest.raises(REFUSED), entra(audience="https://vault.azure.net") as client:
        send(client, name, Message("job"))
    with entra(lifetime=3) as client, client.get_queue_sender(name) as sender:
        sender.send_messages(Message("job"))
        time.sleep(3.5)
        with pytest.raises(exceptions.ServiceBusError):
            sender.send_messages(Message("late"))
    assert admin.get_queue_runtime_properties(name).active_message_count == 1


def test_size_limit_throttling_and_idle_links(stand_in, admin, client, name):
    admin.create_queue(name)
    with pytest.raises(exceptions.MessageSizeExceededError):
        send(client, name, Message("x" * 300_000))
    stand_in.control("configure", creditsPerSecond=0)
    with pytest.raises(exceptions.ServiceBusServerBusyError):
        send(client, name, Message("job"))
    stand_in.control("configure", creditsPerSecond=None)
    with client.get_queue_sender(name) as sender:
        stand_in.control("configure", idleLinkMs=100)
        stand_in.wait_for(lambda state: "idle-detach" in state["counts"])
        with pytest.raises(exceptions.ServiceBusError):
            sender.send_messages(Message("job"))
    assert admin.get_queue_runtime_properties(name).active_message_count == 0
