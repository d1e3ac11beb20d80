"""Converts between raw numbers and OPC UA's typed values with their status codes."""

from asyncua import ua

from hil.driver import INVALID, STALE
from hil.drivers.codec import pack, unpack
from hil.points import HEARTBEAT, Point

NUMBER_TYPES = {
    ua.VariantType.SByte: "int8",
    ua.VariantType.Byte: "uint8",
    ua.VariantType.Int16: "int16",
    ua.VariantType.UInt16: "uint16",
    ua.VariantType.Int32: "int32",
    ua.VariantType.UInt32: "uint32",
    ua.VariantType.Int64: "int64",
    ua.VariantType.UInt64: "uint64",
    ua.VariantType.Float: "float32",
    ua.VariantType.Double: "float64",
}
SCALAR_TYPES = {ua.VariantType.Boolean, *NUMBER_TYPES}


def variant_of(point: Point, raw: float, kind: ua.VariantType) -> ua.Variant:
    """The number as one of `SCALAR_TYPES`. It saturates, and never wraps. A Boolean heartbeat toggles."""
    if kind == ua.VariantType.Double:
        return ua.Variant(float(raw), kind)
    if kind == ua.VariantType.Boolean:
        return ua.Variant(bool(round(raw) % 2 if point.name == HEARTBEAT else round(raw)), kind)
    number = unpack(NUMBER_TYPES[kind], pack(NUMBER_TYPES[kind], raw))
    return ua.Variant(number if kind == ua.VariantType.Float else int(number), kind)


def is_scalar(value: ua.DataValue) -> bool:
    """Whether it holds one number or one Boolean."""
    variant = value.Value
    return variant is not None and variant.VariantType in SCALAR_TYPES and isinstance(variant.Value, int | float)


def raw_in(value: ua.DataValue) -> float:
    """The number, if its status is good. STALE if that is uncertain, and else INVALID."""
    status = value.StatusCode or ua.StatusCode()
    if status.is_bad() or value.Value is None or not is_scalar(value):
        return INVALID
    return float(value.Value.Value) if status.is_good() else STALE


def describe(value: ua.DataValue) -> str:
    """A value as the probe shows it: its type and its number, and its status if that is not good."""
    status, variant = value.StatusCode or ua.StatusCode(), value.Value
    typed = "" if variant is None or variant.Value is None else f"{variant.VariantType.name} {variant.Value!r:.40}"
    return " ".join(filter(None, [typed, "" if status.is_good() else status.name]))


def node_id(namespace: int, identifier: str) -> ua.NodeId:
    """The node id of an identifier such as `i=17`. A text may hold any character, also `;`."""
    if identifier.startswith("s="):
        return ua.NodeId(identifier[2:], namespace, ua.NodeIdType.String)
    return ua.NodeId.from_string(f"ns={namespace};{identifier}")
