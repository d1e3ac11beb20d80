"""How a scenario names an MQTT broker."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from agents.config.base import FilePath, Settings
from agents.runtime.transports.credentials import (
    PASSWORD_VARIABLE,
    Broker,
    Key,
    broker_access,
    check_prefix,
    parse_broker,
)


class BrokerSettings(Settings):
    """An MQTT broker. Its address alone may stand for the whole block."""

    address: str
    """`mqtts://HOST:PORT`, or `mqtt://HOST:PORT` without TLS."""
    ca: FilePath | None = None
    """The certificate that signed the broker's. Default: that of the `key`, else those that the system trusts."""
    username: str | None = None
    """Default: that of the `key`."""
    password_file: FilePath | None = None
    """A file that holds the password."""
    password_variable: str = PASSWORD_VARIABLE
    """The environment variable that holds the password, if there is no `password_file`."""
    plain: bool = False
    """Allows a broker on another machine without TLS or credentials. Anyone on that network can then join in."""
    prefix: Annotated[str, AfterValidator(check_prefix)] = "gridloop"
    """The first levels of every topic."""

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, data: Any) -> Any:
        return {"address": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _safe(self) -> Self:
        parse_broker(self.address, self.plain)
        return self

    def open(self, key: Key | None = None) -> Broker:
        """The broker's address and credentials, with the password and certificate read. Raises ValueError."""
        return broker_access(key=key, **self.model_dump())
