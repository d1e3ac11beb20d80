"""The grid in our server's address space: a folder for each table, an object for each element, and its variables."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from datetime import UTC, datetime

from asyncua import Server, ua

from hil.driver import STALE, CannotListen
from hil.drivers.opcua.settings import NAMESPACE, NAMESPACE_INDEX, OpcUaPoint, split_node_id
from hil.drivers.opcua.values import node_id, raw_in, variant_of
from hil.points import Point

SIGNALS_FOLDER = "signals"


@dataclass(frozen=True)
class StepValues:
    """The raw numbers of one step. For one that is STALE, `last_fresh` has the number before it."""

    raws: Mapping[Point, float]
    last_fresh: Mapping[Point, float] = field(default_factory=dict)
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def followed_by(self, raws: Mapping[Point, float]) -> "StepValues":
        was_stale = any(raw is STALE for raw in self.raws.values())
        return StepValues(raws, self.last_fresh if was_stale else self.raws)


class GridNodes:
    """The variables of the points. All methods run in the server's event loop."""

    def __init__(self, server: Server) -> None:
        self._server, self._space = server, server.iserver.aspace
        self.points: dict[ua.NodeId, OpcUaPoint] = {}
        self._variables: dict[Point, tuple[ua.NodeId, ua.VariantType]] = {}
        self._shown: dict[Point, float] = {}
        self._subscribers: list[tuple[Point, Sized]] = []

    async def add(self, points: Sequence[OpcUaPoint]) -> None:
        """Adds a variable for each point, as yet without a value. Raises CannotListen if a node id is taken."""
        parents, names = dict[str, ua.NodeId](), _element_names(points)
        for point, node in zip(points, await self._node_ids(points), strict=True):
            element = point.name.rpartition(".")[0]
            table = element.partition(".")[0] or SIGNALS_FOLDER
            if table not in parents:
                objects = ua.NodeId(ua.ObjectIds.ObjectsFolder)
                parents[table] = self._add_object(objects, table, table, ua.ObjectIds.FolderType)
            if (owner := element or table) not in parents:
                parents[owner] = self._add_object(parents[table], element, names[element], ua.ObjectIds.BaseObjectType)
            self._add_variable(parents[owner], node, point, point.variable_name.removeprefix(f"{element}."))
            await self.clear(point)

    async def show(self, step: StepValues, points: Iterable[Point]) -> None:
        """Sets those of these variables whose values have changed, and so notifies their subscribers."""
        for point in points:
            raw, shown = step.raws.get(point), self._shown.get(point)
            if raw is None or raw is shown or raw == shown:
                continue
            node, kind = self._variables[point]
            number = step.last_fresh.get(point, math.nan) if raw is STALE else raw
            if math.isfinite(number):
                variant = variant_of(point, number, kind)
                status = ua.StatusCodes.UncertainLastUsableValue if raw is STALE else ua.StatusCodes.Good
            else:
                variant, status = ua.Variant(), ua.StatusCodes.BadNoData
            self._shown[point] = raw
            value = ua.DataValue(variant, ua.StatusCode(status), step.at, step.at)
            await self._space.write_attribute_value(node, ua.AttributeIds.Value, value)

    def monitored(self) -> list[Point]:
        """The outgoing points that any client has subscribed to."""
        return [point for point, subscribers in self._subscribers if subscribers]

    async def clear(self, point: Point) -> None:
        """Leaves the variable without a value."""
        self._shown.pop(point, None)
        waiting, now = ua.StatusCode(ua.StatusCodes.BadWaitingForInitialData), datetime.now(UTC)
        value = ua.DataValue(ua.Variant(), waiting, now, now)
        await self._space.write_attribute_value(self._variables[point][0], ua.AttributeIds.Value, value)

    def value_of(self, point: Point) -> ua.DataValue:
        return self._space.read_attribute_value(self._variables[point][0], ua.AttributeIds.Value)

    def raw_behind(self, point: Point, value: ua.DataValue) -> float:
        """The raw number from which a served value was made. For a Boolean, it need not be exactly 0 or 1."""
        raw = raw_in(value)
        return self._shown.get(point, raw) if raw == raw_in(self.value_of(point)) else raw

    async def _node_ids(self, points: Sequence[OpcUaPoint]) -> list[ua.NodeId]:
        """The points' node ids. A `node` may be in any namespace, so that gridloop can stand in for another server."""
        parts = [split_node_id(point.node_id) for point in points]
        await self._server.register_namespace(NAMESPACE)
        for index in range(NAMESPACE_INDEX, max((n for n, _ in parts if isinstance(n, int)), default=0)):
            await self._server.register_namespace(f"{NAMESPACE}:{index + 1}")
        indices = {uri: await self._server.register_namespace(uri) for uri in dict(parts) if isinstance(uri, str)}
        return [node_id(n if isinstance(n, int) else indices[n], identifier) for n, identifier in parts]

    def _add_object(self, parent: ua.NodeId, identifier: str, name: str, kind: int) -> ua.NodeId:
        node = node_id(NAMESPACE_INDEX, f"s={identifier}")
        attributes = ua.ObjectAttributes(Description=ua.LocalizedText(identifier))
        self._add_node(parent, ua.ObjectIds.Organizes, node, name, ua.NodeClass.Object, kind, attributes)
        return node

    def _add_variable(self, parent: ua.NodeId, node: ua.NodeId, point: OpcUaPoint, name: str) -> None:
        is_boolean = point.is_binary and {point.raw_of(0), point.raw_of(1)} == {0, 1}
        kind = ua.VariantType.Boolean if is_boolean else ua.VariantType.Double
        access = ua.AccessLevel.CurrentRead.mask | (0 if point.send else ua.AccessLevel.CurrentWrite.mask)
        attributes = ua.VariableAttributes(
            Description=ua.LocalizedText(_description(point)),
            DataType=ua.NodeId(kind.value),
            ValueRank=ua.ValueRank.Scalar,
            AccessLevel=access,
            UserAccessLevel=access,
        )
        definition = ua.ObjectIds.BaseDataVariableType
        self._add_node(parent, ua.ObjectIds.HasComponent, node, name, ua.NodeClass.Variable, definition, attributes)
        self.points[node], self._variables[point] = point, (node, kind)
        if point.send:
            self._subscribers.append((point, self._space[node].attributes[ua.AttributeIds.Value].datachange_callbacks))

    def _add_node(
        self,
        parent: ua.NodeId,
        reference: int,
        node: ua.NodeId,
        name: str,
        node_class: ua.NodeClass,
        definition: int,
        attributes: ua.ObjectAttributes | ua.VariableAttributes,
    ) -> None:
        attributes.DisplayName = ua.LocalizedText(name)
        item = ua.AddNodesItem(
            ParentNodeId=parent,
            ReferenceTypeId=ua.NodeId(reference),
            RequestedNewNodeId=node,
            BrowseName=ua.QualifiedName(name, NAMESPACE_INDEX),
            NodeClass=node_class,
            NodeAttributes=attributes,
            TypeDefinition=ua.NodeId(definition),
        )
        (result,) = self._server.iserver.node_mgt_service.add_nodes([item])
        if not result.StatusCode.is_good():
            raise CannotListen(f"cannot serve {node.to_string()} ({result.StatusCode.name}); give another `node`")


def _element_names(points: Sequence[OpcUaPoint]) -> dict[str, str]:
    """The browse name of each element, such as `bus.4`. A name that repeats in its table gets the index as well."""
    names = {point.name.rpartition(".")[0]: point.element_name for point in reversed(points)}
    counts = Counter((element.partition(".")[0], name) for element, name in names.items())

    def unique(element: str, name: str | None) -> str:
        table, _, index = element.partition(".")
        return element if name is None else name if counts[table, name] == 1 else f"{name} ({index})"

    return {element: unique(element, name) for element, name in names.items()}


def _description(point: OpcUaPoint) -> str:
    unit = point.value_unit if point.scale == 1 else f"{point.scale:g} {point.value_unit}".strip()
    return point.title + (f", in {unit}" if unit else "") + (f", less {point.offset:g}" if point.offset else "")
