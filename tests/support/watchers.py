"""Takes a watcher through its polls without Airflow running."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

from tests.support.context import StateStore
from tests.treasure_data.driver import revive


class Watching:
    def __init__(self, make_trigger):
        self.make_trigger = make_trigger
        self.state = StateStore()
        self.twins = {}
        """The states of other assets that have an equal watcher."""

    def trigger(self):
        trigger = revive(self.make_trigger())
        trigger.asset_state_store = SimpleNamespace(_by_name={**self.twins, "asset": self.state})
        return trigger

    def poll(self, is_stored=True):
        """Return the payloads of one poll, in a new trigger as after a restart.

        :param is_stored: if not, the triggerer dies before Airflow has stored the events.
        """
        payloads = asyncio.run(self._poll(is_stored))
        return [{k: v for k, v in each.items() if k != "ferry_event_id"} for each in payloads]

    async def _poll(self, is_stored):
        trigger = self.trigger()
        producer = trigger.create_shared_stream_producer(trigger.serialize()[1])
        async with aclosing(producer.open_stream()) as stream:
            poll, _ = await asyncio.wait_for(anext(stream), 60)

        async def once():
            yield poll

        payloads = [event.payload async for event in trigger.filter_shared_stream(once())]
        await poll.settle(are_events_stored=is_stored)
        return payloads
