"""A client of the ZeroMQ protocol, written from its description alone."""

import collections
import itertools

import msgpack
import zmq


class Client:
    """A DEALER socket, as a context manager. Replies may be awaited in any order.

    `options` maps socket options, such as zmq.RCVHWM, to values that are set before connecting.
    """

    def __init__(self, endpoint, key=None, timeout=120, options=None):
        self.key = key
        self.timeout = timeout
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        for option, value in {zmq.LINGER: 0, **(options or {})}.items():
            self.socket.setsockopt(option, value)
        self.socket.connect(endpoint)
        self._ids = (f"request-{number}" for number in itertools.count())
        self._unread = collections.defaultdict(collections.deque)

    def send(self, op, body=None, id=None):
        """Returns the request's id."""
        id = next(self._ids) if id is None else id
        message = {"v": 1, "id": id, "op": op, "body": {} if body is None else body}
        if self.key is not None:
            message["key"] = self.key
        self.socket.send(msgpack.packb(message))
        return id

    def receive(self):
        """The next reply on the socket, whichever request it answers."""
        assert self.socket.poll(self.timeout * 1000), f"no reply in {self.timeout} s"
        return msgpack.unpackb(self.socket.recv())

    def next_reply(self, id):
        while not self._unread[id]:
            reply = self.receive()
            self._unread[reply["id"]].append(reply)
        return self._unread[id].popleft()

    def replies(self, id):
        """The request's remaining chunks, then its `done` or `error`."""
        replies = [self.next_reply(id)]
        while replies[-1]["event"] == "chunk":
            replies.append(self.next_reply(id))
        return replies

    def result(self, id, event="done"):
        """The body of the request's last reply, which must be this event."""
        last = self.replies(id)[-1]
        assert last["event"] == event, last
        return last["body"]

    def call(self, op, body=None):
        return self.result(self.send(op, body))

    def refusal(self, op, body=None):
        """The error, {"message", "type", "param", "code"}, of a request that must fail."""
        return self.result(self.send(op, body), "error")["error"]

    def stream(self, op, body):
        """The bodies of the chunks of a request that must succeed."""
        *chunks, last = self.replies(self.send(op, {**body, "stream": True}))
        assert last["event"] == "done", last
        return [chunk["body"] for chunk in chunks]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
