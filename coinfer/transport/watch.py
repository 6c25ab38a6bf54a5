"""A task in a `Watch` stream: all of its clients once, and then only those that change."""

from dataclasses import replace

from coinfer.core.tasks import TaskStatus
from coinfer.transport.messages import pack, unpack
from coinfer.v1.aggregator_pb2 import TaskUpdate


def pack_update(before: TaskStatus, now: TaskStatus) -> TaskUpdate:
    """A client whose status is the same object has not changed."""
    earlier, changed = {client.name: client for client in before.clients}, []
    for client in now.clients:
        was = earlier.pop(client.name, None)
        if was and was.model and not client.model:
            # A newcomer under the same name must not inherit the model.
            earlier[client.name] = was
        if client is not was:
            changed.append(
                replace(client, model=None) if was and was.model is client.model else client
            )
    return TaskUpdate(
        name=now.name, status=pack(replace(now, clients=tuple(changed))), removed=earlier
    )


def updated(before: TaskStatus, update: TaskUpdate) -> TaskStatus:
    if not update.HasField("status"):
        return before
    now, removed = unpack(TaskStatus, update.status), set(update.removed)
    clients = {client.name: client for client in before.clients if client.name not in removed}
    for client in now.clients:
        was = clients.get(client.name)
        clients[client.name] = (
            replace(client, model=was.model) if was and not client.model else client
        )
    return replace(now, clients=tuple(clients[name] for name in sorted(clients)))
