"""Several rings on one engine, through rotations, retirements, outages and stale views."""

from contextlib import contextmanager

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import cryptoframe as cf

processes = st.integers(0, 3)


def test_no_message_under_a_live_version_is_ever_lost(new_device, clock, scale):
    class Fleet(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.device, self.messages, self.retired = new_device(), [], set()
            cf.KeyRing.create(self.device.engine, "r", cf.AES(128))
            self.rings = [
                cf.KeyRing(self.device.engine, "r", refresh_seconds=refresh, cache_seconds=cache)
                for refresh, cache in [(10, 300), (10, 300), (0, 0), (1e6, 1e6)]
            ]

        @contextmanager
        def outage_allowed(self):
            try:
                yield
            except cf.EngineUnavailable:
                assert self.device.away

        @rule(seconds=st.sampled_from([1, 10, 300]), away=st.sampled_from([False, False, True]))
        def wait(self, seconds, away):
            clock.now += seconds
            self.device.away = away

        @rule(process=processes)
        def reopen(self, process):
            with self.outage_allowed():
                self.rings[process] = cf.KeyRing(self.device.engine, "r")

        @rule(process=processes, spec=st.sampled_from([None, None, cf.X25519()]))
        def rotate(self, process, spec):
            with self.outage_allowed():
                try:
                    self.rings[process].rotate(spec=spec)
                except cf.KeyExists:
                    assert spec
                assert not self.retired & self.rings[process].versions.keys()

        @rule(process=processes, data=st.data())
        def retire(self, process, data):
            with self.outage_allowed():
                if old := list(cf.KeyRing(self.device.engine, "r").versions)[:-3]:
                    self.rings[process].retire(version := data.draw(st.sampled_from(old)))
                    self.retired.add(version)

        @rule(process=processes, field=st.binary(max_size=20), context=st.binary(max_size=3))
        def encrypt(self, process, field, context):
            with self.outage_allowed():
                try:
                    self.messages.append(
                        (self.rings[process].encrypt(field, context), field, context)
                    )
                except cf.KeyNotFound:
                    assert self.retired

        @precondition(lambda self: self.messages)
        @rule(process=processes, data=st.data())
        def decrypt_altered(self, process, data):
            blob, _, context = data.draw(st.sampled_from(self.messages))
            altered = bytearray(blob)
            altered[data.draw(st.integers(0, len(blob) - 1))] ^= data.draw(st.integers(1, 255))
            for arguments in (altered, context), (blob, context + b"\0"):
                with pytest.raises(cf.Error):
                    self.rings[process].decrypt(*arguments)

        @rule(process=processes)
        def decrypt_all(self, process):
            for blob, field, context in self.messages:
                if cf.KeyRing.version_of(blob) not in self.retired:
                    with self.outage_allowed():
                        assert self.rings[process].decrypt(blob, context) == field

        def teardown(self):
            self.device.away = False
            self.reopen(0)
            self.decrypt_all(0)

    size = settings(max_examples=scale(10, 200), stateful_step_count=50)
    run_state_machine_as_test(Fleet, settings=size)
