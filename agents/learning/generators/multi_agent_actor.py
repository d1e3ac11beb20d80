"""The `dhp` agents of many episodes at once in torch, with the delays of the network between them."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.generators import actor
from agents.generators.agent import UNITS, WASHOUT_S, share_of
from agents.grid.arrays import Floats

LONGEST_DELAY_S = 0.1
Memory = dict[str, Tensor]


class MultiAgentActor(nn.Module):
    """The network that all machines' agents share. Without `governor` it commands only the exciters."""

    def __init__(self, period_s: float, governor: bool) -> None:
        super().__init__()
        sizes = {"first": 0.1, "context": 0.3, "first_bias": 0.3, "second": 0.15, "second_bias": 0.2, "last": 0.01}
        self.weights = nn.ParameterDict({k: size * torch.randn(actor.SHAPES[k]) for k, size in sizes.items()})
        self.period_s, self.depth = period_s, round(LONGEST_DELAY_S / period_s) + 1
        self.commanded = torch.tensor([1.0, float(governor)])
        self._shares = torch.tensor(share_of(period_s, actor.LAGS_S)[:, None], dtype=torch.float32)
        self._washout = float(share_of(period_s, WASHOUT_S))

    def at_rest(self, count: int, machines: int) -> Memory:
        """The agents' steady state in `count` episodes. The queues hold the delayed values, the newest first."""
        queues = {"readings": len(UNITS), "messages": len(UNITS), "orders": 2}
        return {
            "usual": torch.zeros(count, machines, len(UNITS)),
            "lags": torch.zeros(count, machines, len(actor.LAGS_S), actor.SENSED),
            **{name: torch.zeros(count, self.depth, machines, size) for name, size in queues.items()},
        }

    def links(self, nameplates: Floats, own: np.ndarray, peers: np.ndarray, received: np.ndarray) -> Memory:
        """The communication links of each episode.

        `own` and `peers` are the delays of the devices' links and of the messages, in periods. `received` is false
        where all messages are lost.
        """
        late = np.eye(self.depth)
        ages_s = own[:, None] * self.period_s, (own + peers)[:, None] * self.period_s
        values = {
            "context": actor.context_of(nameplates, *ages_s, received[:, None]),
            "own_link": late[own][..., None, None],
            "peer_link": late[peers][..., None, None] * received[:, None, None, None],
        }
        return {name: torch.tensor(array, dtype=torch.float32) for name, array in values.items()}

    def primed(self, links: Memory) -> Memory:
        """The weights and the links that `act` takes as `net`, with the terms of the context computed in advance."""
        return actor.with_context_bias(torch, dict(self.weights.items()), links["context"]) | {
            name: links[name] for name in ("own_link", "peer_link")
        }

    def act(
        self, memory: Memory, net: Memory, reading: Tensor, nudge: Tensor | None = None
    ) -> tuple[Memory, Tensor, Tensor]:
        """Returns the memory, the signals that reach the machines as shares of their limit, and the logits."""

        def pushed(name: str, newest: Tensor) -> Tensor:
            return torch.cat([newest[:, None], memory[name][:, :-1]], 1)

        readings = pushed("readings", reading)
        own = (readings * net["own_link"]).sum(1) - memory["usual"]
        messages = (memory["messages"] * net["peer_link"]).sum(1)
        peers = (messages.sum(1, keepdim=True) - messages) / max(messages.shape[1] - 1, 1)
        lags, logits = actor.forward(torch, net, memory["lags"], self._shares, own, peers, memory["orders"][:, 0])
        orders = pushed("orders", (logits if nudge is None else logits + nudge).tanh() * self.commanded)
        after = {"usual": memory["usual"].add(own, alpha=self._washout), "lags": lags, "readings": readings}
        after |= {"messages": pushed("messages", own), "orders": orders}
        return after, (orders * net["own_link"]).sum(1), logits
