"""What decides: the controller interface, the built-in controllers and the node that hosts them."""

from agents.grid.areas import Area
from agents.interface.controller import EVERYONE, Controller, Decision, Event, Message, Observation, State

__all__ = ["EVERYONE", "Area", "Controller", "Decision", "Event", "Message", "Observation", "State"]
