"""What decides: the controller interface, the built-in controllers and the node that hosts them."""

from agents.areas import Area
from agents.controller import EVERYONE, Controller, Decision, Event, Message, Observation, State

__all__ = ["EVERYONE", "Area", "Controller", "Decision", "Event", "Message", "Observation", "State"]
