"""What the controller wants of each host. It is a state and no message, so nothing is lost with a stream."""

import hashlib
import json

from railwright.watch.wire.watch_pb2 import Notice

NOTHING = Notice()


class Notices:
    def __init__(self) -> None:
        self._topics: dict[str, dict[str, bytes]] = {}
        self._notices: dict[str, Notice] = {}

    def set(self, host: str, topic: str, value: object) -> None:
        """None withdraws the topic. Whatever this follows from must be in the store already."""
        topics = self._topics.setdefault(host, {})
        encoded = None if value is None else json.dumps(value, sort_keys=True).encode()
        if topics.get(topic) == encoded:
            return
        if encoded is None:
            del topics[topic]
        else:
            topics[topic] = encoded
        digest = hashlib.blake2b(repr(sorted(topics.items())).encode(), digest_size=8).digest()
        self._notices[host] = Notice(digest=int.from_bytes(digest), topics=topics) if topics else NOTHING

    def of(self, host: str) -> Notice:
        return self._notices.get(host, NOTHING)
