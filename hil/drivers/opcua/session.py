"""One client's session on our server: what it writes, and which of our values it holds."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

from asyncua import ua
from asyncua.server.internal_server import InternalServer
from asyncua.server.internal_session import InternalSession, SessionState

from hil.drivers.commands import HeldCommands
from hil.drivers.opcua.nodes import GridNodes, StepValues
from hil.drivers.opcua.settings import OpcUaPoint
from hil.drivers.opcua.values import is_scalar, raw_in
from hil.points import Point

MIN_PUBLISHING_MS = 10.0


class SessionOwner(Protocol):
    """What a session needs of the server."""

    nodes: GridNodes
    latest: StepValues
    commands: HeldCommands
    followed: Mapping[ua.NodeId, OpcUaPoint]
    """The points with a `safe` or a `release` value, whose delivery to each client is tracked."""

    def got(self, session: "Session", raws: Mapping[Point, float], request: object) -> None: ...
    def refused(self, why: str) -> None: ...
    async def ended(self, session: "Session") -> None: ...


class Session(InternalSession):
    """A client's session. It can write the variables of incoming points, and nothing else."""

    def __init__(self, server: InternalServer, peer: Any, owner: SessionOwner) -> None:
        """`peer` is the client's socket address."""
        super().__init__(server, server.aspace, server.subscription_service, str(peer), external=True)
        self.host, self._owner = str(peer[0]), owner
        self._notified: dict[Point, float] = {}

    async def read(self, params: ua.ReadParameters) -> list[ua.DataValue]:
        await self._bring_up_to_date(item.NodeId for item in params.NodesToRead)
        values = await super().read(params)
        if followed := self._owner.followed:
            raws: dict[Point, float] = {
                point: self._owner.nodes.raw_behind(point, value)
                for item, value in zip(params.NodesToRead, values, strict=True)
                if item.AttributeId == ua.AttributeIds.Value and (point := followed.get(item.NodeId))
            }
            self._owner.got(self, raws, frozenset(raws))
        return values

    async def write(self, params: ua.WriteParameters) -> list[ua.StatusCode]:
        statuses = []
        for item in params.NodesToWrite:
            status, why = self._refusal(item)
            if why:
                self._owner.refused(f"{self.host} was refused a write of {item.NodeId.to_string()!r:.80}: {why}")
            else:
                point, raw = self._owner.nodes.points[item.NodeId], raw_in(item.Value)
                self._owner.commands.take(point, raw, self)
                await self._owner.nodes.show(StepValues({point: raw}), [point])
            statuses.append(ua.StatusCode(status))
        return statuses

    async def create_subscription(
        self,
        params: ua.CreateSubscriptionParameters,
        callback: Callable[..., Any],
        request_callback: Callable[..., Any] | None = None,
    ) -> ua.CreateSubscriptionResult:
        params.RequestedPublishingInterval = max(MIN_PUBLISHING_MS, params.RequestedPublishingInterval)
        return await super().create_subscription(params, callback, request_callback)

    async def create_monitored_items(
        self, params: ua.CreateMonitoredItemsParameters
    ) -> list[ua.MonitoredItemCreateResult]:
        await self._bring_up_to_date(item.ItemToMonitor.NodeId for item in params.ItemsToCreate)
        return await super().create_monitored_items(params)

    def modify_subscription(self, params: ua.ModifySubscriptionParameters) -> ua.ModifySubscriptionResult:
        params.RequestedPublishingInterval = max(MIN_PUBLISHING_MS, params.RequestedPublishingInterval)
        return super().modify_subscription(params)

    async def close_session(self, delete_subs: bool = True) -> None:
        """Subscriptions do not outlive their session."""
        was_open = self.state != SessionState.Closed
        await super().close_session(True)
        if was_open:
            await self._owner.ended(self)

    def note_published(self, result: ua.PublishResult) -> None:
        """Notes the values in a notification that has been sent."""
        if not self._owner.followed:
            return
        points = {handle: point for number, handle, point, _ in self._monitored() if number == result.SubscriptionId}
        for notification in result.NotificationMessage.NotificationData:
            for item in getattr(notification, "MonitoredItems", ()):
                if point := points.get(item.ClientHandle):
                    self._notified[point] = self._owner.nodes.raw_behind(point, item.Value)

    def subscribed_values(self) -> dict[Point, float]:
        """The values last sent to the client's subscriptions.

        Empty if the client has been silent for longer than its keep-alive interval.
        """
        silent_s = time.monotonic() - self._last_activity
        points = (point for _, _, point, keep_alive_s in self._monitored() if silent_s <= keep_alive_s)
        return {point: self._notified[point] for point in points if point in self._notified}

    async def _bring_up_to_date(self, nodes: Iterable[ua.NodeId]) -> None:
        await self._owner.nodes.show(self._owner.latest, filter(None, map(self._owner.nodes.points.get, nodes)))

    def _monitored(self) -> Iterator[tuple[int, int | None, OpcUaPoint, float]]:
        """For each followed point that it monitors: the subscription, the handle, and the keep-alive interval in s."""
        for number, subscription in self.subscription_service.subscriptions.items():
            if subscription.session_id == self.session_id:
                revised = subscription.data
                keep_alive_s = revised.RevisedPublishingInterval * (revised.RevisedMaxKeepAliveCount + 1) / 1000
                for item in subscription.monitored_item_srv._monitored_items.values():
                    watched, is_on = item.read_value_id, item.mode == ua.MonitoringMode.Reporting
                    is_value = is_on and watched is not None and watched.AttributeId == ua.AttributeIds.Value
                    if watched is not None and is_value and (point := self._owner.followed.get(watched.NodeId)):
                        yield number, item.client_handle, point, keep_alive_s

    def _refusal(self, item: ua.WriteValue) -> tuple[int, str]:
        """The status of a write, and why it is refused.

        A value whose status is not good is not refused, but it is not used either.
        """
        point, status = self._owner.nodes.points.get(item.NodeId), item.Value.StatusCode or ua.StatusCode()
        if item.NodeId not in self.aspace:
            return ua.StatusCodes.BadNodeIdUnknown, "there is no such node"
        if point is None or point.send or item.AttributeId != ua.AttributeIds.Value:
            return ua.StatusCodes.BadNotWritable, "only the value of a `command` or `measure` point can be written"
        if status.is_good():
            if item.IndexRange or not is_scalar(item.Value):
                return ua.StatusCodes.BadTypeMismatch, "it is no single number"
            if why := HeldCommands.refusal(point, raw_in(item.Value)):
                return ua.StatusCodes.BadOutOfRange, why
        return ua.StatusCodes.Good, ""
