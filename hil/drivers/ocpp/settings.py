"""An OCPP charger, as a scenario gives it."""

import re
import ssl
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from agents.config.base import AnyCase, FilePath, Seconds, Settings, written
from agents.runtime.transports.credentials import is_loopback, parse_endpoint
from hil.drivers.tls import TlsSettings
from hil.points import DeviceSettings, Endpoint, Peers, Point, check_listening, mirrored
from hil.safety.locks import place_of

PERIOD_S, TIMEOUT_S = 2.0, 30.0
"""The defaults. A car takes seconds to follow a limit, and a charger takes seconds to reconnect."""
MW_PER_W = 1e-6
MAX_CONNECTOR = 999
Version = Literal["1.6", "2.0.1"]


def _versions(value: Any) -> Any:
    return [str(each) for each in (value if isinstance(value, list | tuple) else [value])]


@lru_cache(maxsize=256)
def _wired(element: str | None, given: tuple[Point, ...]) -> tuple[Point, ...]:
    roles = () if element is None else ("send", "measure") if element.startswith("charger") else ("measure",)
    points: dict[str, Point] = {role: Point.model_validate({role: f"{element}.p_mw"}) for role in roles}
    points |= {point.role: point for point in given}
    return tuple(each.model_copy(update={"scale": MW_PER_W}) if each.scale == 1 else each for each in points.values())


class OcppTlsSettings(Settings):
    """TLS 1.2 or later. The files are PEM."""

    certificate: FilePath
    """gridloop's own certificate."""
    key: FilePath
    """Its private key, without a password."""
    ca: FilePath | None = None
    """The certificate of an authority. If it is given, a charger must present a certificate that it has signed."""

    def server_context(self) -> ssl.SSLContext:
        """The TLS context of the server. Raises CannotListen."""
        mutual = TlsSettings(certificate=self.certificate, key=self.key, ca=self.ca or self.certificate)
        context = mutual.context(server=True)
        if self.ca is None:
            context.verify_mode = ssl.CERT_NONE
        return context


class OcppSettings(DeviceSettings):
    """One connector of a charger, which connects to `ws://LISTEN/STATION`. Several entries may share one `listen`."""

    libraries: ClassVar = ("ocpp", "websockets")

    listen: Endpoint
    station: str
    """The charger's identity, which ends the URL that it connects to."""
    connector: int = Field(1, ge=1, le=MAX_CONNECTOR)
    """The connector, or in OCPP 2.0.1 the EVSE."""
    element: Annotated[str, AnyCase] | None = None
    """What it stands for: `charger.N`, which is limited and measured, or `load.N`, which is only measured."""
    versions: Annotated[
        list[Version], BeforeValidator(_versions, json_schema_input_type=Version | float | list[Version | float])
    ] = Field(["2.0.1", "1.6"], min_length=1)
    """The versions that it may speak, the preferred one first."""
    unit: Annotated[Literal["w", "a"], AnyCase] | None = None
    """Whether a limit is sent as power or as current. Default: `w`, unless the charger says that it takes only `a`."""
    voltage_v: float = Field(230.0, gt=0)
    """The line-to-neutral voltage, with which a limit is converted to a current."""
    phases: Literal[1, 2, 3] = 3
    """The number of phases that the car charges on, for a limit as current."""
    revert: Seconds = written("60s")
    """How long the charger keeps a limit that is not renewed, before it takes the safe one by itself."""
    password_file: FilePath | None = None
    """A file with the password that the charger must give, by HTTP basic authentication."""
    tls: OcppTlsSettings | None = None
    """With it, the charger connects to `wss://`."""
    peers: Peers = Field(default_factory=list)
    """The addresses or networks that may connect. Needed to listen off loopback without authentication."""
    points: list[Point] = Field(default_factory=list)
    """At most one `send`, the limit, and one `measure`, the power. They replace the element's default points."""

    @property
    def driver(self) -> str:
        return "hil.drivers.ocpp.driver:OcppDriver"

    @property
    def wired(self) -> Sequence[Point]:
        return _wired(self.element, tuple(self.points))

    @property
    def simulated(self) -> str | None:
        return self.element

    @property
    def holds(self) -> Sequence[str]:
        return [f"connector {self.connector} of the charger {self.station} at {place_of(self.listen)}"]

    @property
    def period_s(self) -> float:
        return self.period or PERIOD_S

    @property
    def timeout_s(self) -> float:
        return self.timeout or max(3 * self.period_s, TIMEOUT_S)

    @property
    def authenticated(self) -> bool:
        """Whether the charger must prove who it is, so that no `peers` are needed."""
        return bool(self.password_file or (self.tls and self.tls.ca))

    @property
    def url(self) -> str:
        """Where the charger must connect."""
        return f"{'wss' if self.tls else 'ws'}://{self.listen}/{self.station}"

    def counterpart(self) -> "EmulatedChargerSettings":
        if not is_loopback(parse_endpoint(self.listen)[0]):
            raise ValueError("an emulated device is on loopback; use 127.0.0.1")
        if self.tls or self.connector != 1:
            raise ValueError("an emulated charger has one connector and no TLS; remove `connector` and `tls`")
        keys: dict[str, Any] = dict(self) | {"points": list(map(mirrored, self.wired))}
        return EmulatedChargerSettings.model_construct(**keys)

    @field_validator("station")
    @classmethod
    def _identity(cls, station: str) -> str:
        if not re.fullmatch(r"[\w*=+|@.-]{1,48}", station, re.ASCII):
            raise ValueError(f"{station!r:.60} is no identity of a charger; use up to 48 letters, digits and *=+|@._-")
        return station

    @field_validator("element")
    @classmethod
    def _one_element(cls, element: str | None) -> str | None:
        if element is None:
            return None
        if not (found := re.fullmatch(r"(charger|load)\.(\d{1,18})", element, re.ASCII)):
            raise ValueError(f"{element!r:.60} is no charger or load; write charger.7 or load.2")
        return f"{found[1]}.{int(found[2])}"

    @model_validator(mode="after")
    def _fits_a_charger(self) -> Self:
        if not self.authenticated:
            check_listening(self.listen, self.peers)
        if not self.wired:
            raise ValueError("needs the `element` that it stands for, such as charger.7")
        roles = [point.role for point in self.points]
        if "command" in roles or len(set(roles)) < len(roles) or not all(point.is_power for point in self.points):
            raise ValueError("a charger has one power to `send`, its limit, and one to `measure`; remove other points")
        for point in (point for point in self.wired if point.send):
            if point.release is not None:
                raise ValueError("`hil release` clears the charging profile, and sends no value; remove `release`")
            if min(point.raw_limits.values(), default=0) < 0:
                raise ValueError("a charger's limit cannot be negative; correct `min`, `safe` and `max`")
            if self.revert < 3 * max(self.period_s, 1.0):
                raise ValueError("the charger would revert between two writes; make `revert` three periods, and 3s")
        return self


class EmulatedChargerSettings(OcppSettings):
    """The settings of the charger's end of the link, for the emulator."""

    @property
    def driver(self) -> str:
        return "hil.drivers.ocpp.emulated:EmulatedCharger"

    @property
    def wired(self) -> Sequence[Point]:
        return self.points
