"""Microsoft's SDKs against a stand-in that crates/pillion/tests/stand_in.rs has started."""

import os
import time
import uuid

import pytest
import requests
from azure.core.credentials import AccessToken


class StandIn:
    def __init__(self):
        self.connection_string = os.environ["STAND_IN_CONNECTION_STRING"]
        self.address = self.connection_string.split("//")[1].split(";")[0]
        self.authority = os.environ["STAND_IN_AUTHORITY"]

    def control(self, command, **fields):
        with requests.Session() as session:
            session.trust_env = False
            reply = session.post(
                f"http://{os.environ['STAND_IN_CONTROL']}/{command}",
                json=fields,
                timeout=30,
            )
        assert reply.ok, reply.text
        return reply.json()

    def with_policy(self, policy):
        return self.connection_string.replace("KeyName=manage", f"KeyName={policy}")

    def credential(self, lifetime=3600, audience=None):
        """An Entra ID credential. It believes that its tokens last an hour."""
        control = self.control

        class Credential:
            def get_token(self, scope, **_):
                token = control(
                    "token", audience=audience or scope, lifetimeMs=lifetime * 1000
                )
                return AccessToken(token, int(time.time()) + 3600)

        return Credential()

    def wait_for(self, holds):
        deadline = time.monotonic() + 30
        while not holds(state := self.control("state")):
            assert time.monotonic() < deadline, state
            time.sleep(0.05)


@pytest.fixture
def stand_in():
    stand_in = StandIn()
    yield stand_in
    stand_in.control("configure", creditsPerSecond=None, idleLinkMs=600_000)


@pytest.fixture
def name():
    return f"Jobs-{uuid.uuid4().hex[:8]}"
