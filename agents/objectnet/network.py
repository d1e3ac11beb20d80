"""The networks, in torch. Objects are the first axis; a batch, if there is one, comes after them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

CONTEXT = 32


class TypeNet(nn.Module):
    """The network of one type of object. It reads the object, what it touches, and the feeder's context."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, width, bias=False)
        self.context = nn.Linear(CONTEXT, width)
        self.out = nn.Linear(width, outputs)

    def forward(self, context: Tensor, *parts: Tensor) -> Tensor:
        return self.out(silu(self.own(torch.cat(parts, -1)) + self.context(context)))


class ObjectNet(nn.Module):
    """The field y ← F(x, y) is repeated `passes` times, and the generators' outputs are g(y).

    One pass is the feed-forward form; more make a simultaneous recurrent network.
    """

    def __init__(self, sizes: Mapping[str, int], outputs: int, hidden: int = 8, passes: int = 2) -> None:
        super().__init__()
        self.hidden, self.passes = hidden, passes
        width = 2 * hidden
        self.feeder = nn.Sequential(
            nn.Linear(sizes["feeder"], 96), nn.SiLU(), nn.Linear(96, 64), nn.SiLU(), nn.Linear(64, CONTEXT)
        )
        self.pool = nn.Linear(hidden, CONTEXT, bias=False)
        self.load = TypeNet(sizes["load"] + hidden, width, hidden)
        self.generator = TypeNet(sizes["generator"] + hidden, width, hidden)
        self.wire = TypeNet(sizes["wire"] + 2 * hidden, width, hidden)
        self.bus = TypeNet(sizes["bus"] + 4 * hidden, width, hidden)
        self.readout = TypeNet(sizes["generator"] + hidden, 2 * width, outputs)
        nn.init.zeros_(self.readout.out.weight)
        nn.init.zeros_(self.readout.out.bias)

    def one_pass(self, x: Mapping[str, Tensor], context: Tensor, y: Tensor, y_far: Tensor) -> Tensor:
        """F: each bus's new field, from sums over what it touches. `y_far` is at each wire's other end."""

        def gathered(kind: str, *more: Tensor) -> Tensor:
            at = x[f"{kind}_at"]
            message = getattr(self, kind)(context, x[kind], y.index_select(0, at), *more)
            return torch.zeros_like(y).index_add(0, at, message * x[f"{kind}_weight"])

        touching = gathered("load"), gathered("generator"), gathered("wire", y_far)
        return torch.tanh(self.bus(context, x["bus"], y, *touching))

    def outputs(self, x: Mapping[str, Tensor], context: Tensor, y: Tensor) -> Tensor:
        return self.readout(context, x["generator"], y.index_select(0, x["generator_at"]))

    def forward(self, x: Mapping[str, Tensor]) -> Tensor:
        """The whole grid in one process."""
        feeder = self.feeder(x["feeder"])
        y = x["bus"].new_zeros((*x["bus"].shape[:-1], self.hidden))
        context = feeder
        for _ in range(self.passes):
            context = feeder + self.pool((y * x["bus_weight"]).sum(0))
            y = self.one_pass(x, context, y, y.index_select(0, x["wire_far"]))
        return self.outputs(x, context, y)


class AreaPass(nn.Module):
    """One pass over one area, as an agent runs it between two message rounds. This is what is exported."""

    def __init__(self, net: ObjectNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        context = self.net.feeder(x["feeder"]) + self.net.pool(x["pooled"])
        y = self.net.one_pass(x, context, x["y"], x["y_far"])
        return y, (y * x["bus_weight"]).sum(0), self.net.outputs(x, context, y)
