"""The ObjectNet's networks in torch. Objects are the first axis; a batch, if there is one, comes after them."""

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
    """A graph network. The buses' hidden state, or *field*, is y ← F(x, y), `passes` times. The outputs are g(y).

    One pass is the feed-forward form; more make a simultaneous recurrent network. There are `outputs` for each
    generator, and `whole` for the feeder as a whole.
    """

    def __init__(self, sizes: Mapping[str, int], outputs: int, whole: int, hidden: int = 8, passes: int = 2) -> None:
        super().__init__()
        self.sizes, self.hidden, self.passes = dict(sizes), hidden, passes
        width = 2 * hidden
        self.feeder = nn.Sequential(
            nn.Linear(sizes["feeder"], 128), nn.SiLU(), nn.Linear(128, 96), nn.SiLU(), nn.Linear(96, CONTEXT)
        )
        self.pool = nn.Linear(hidden, CONTEXT, bias=False)
        self.load = TypeNet(sizes["load"] + hidden, width, hidden)
        self.generator = TypeNet(sizes["generator"] + hidden, width, hidden)
        self.wire = TypeNet(sizes["wire"] + 2 * hidden, width, hidden)
        self.bus = TypeNet(sizes["bus"] + 4 * hidden, width, hidden)
        self.readout = TypeNet(sizes["generator"] + hidden, 2 * width, outputs)
        self.whole = nn.Linear(CONTEXT, whole)
        for last in (self.readout.out, self.whole):
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)

    def gather(self, kind: str, messages: Tensor, at: Tensor, like: Tensor) -> Tensor:
        """For each bus, the sum of the messages from its objects of one kind."""
        return torch.zeros_like(like).index_add(0, at, messages)

    def one_pass(self, x: Mapping[str, Tensor], context: Tensor, y: Tensor, y_far: Tensor) -> Tensor:
        """F: each bus's new field. `y_far` is the field at each wire's other end."""

        def from_objects(kind: str, *more: Tensor) -> Tensor:
            at = x[f"{kind}_at"]
            messages = getattr(self, kind)(context, x[kind], y.index_select(0, at), *more)
            return self.gather(kind, messages * x[f"{kind}_weight"], at, y)

        received = from_objects("load"), from_objects("generator"), from_objects("wire", y_far)
        return torch.tanh(self.bus(context, x["bus"], y, *received))

    def outputs(self, x: Mapping[str, Tensor], context: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.readout(context, x["generator"], y.index_select(0, x["generator_at"])), self.whole(context)

    def forward(self, x: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The whole grid in one process."""
        context = feeder = self.feeder(x["feeder"])
        y = x["bus"].new_zeros((*x["bus"].shape[:-1], self.hidden))
        for _ in range(self.passes):
            context = feeder + self.pool((y * x["bus_weight"]).sum(0))
            y = self.one_pass(x, context, y, y.index_select(0, x["wire_far"]))
        return self.outputs(x, context, y)


class AreaPass(nn.Module):
    """One pass over one area, as an agent runs it between two message rounds. This is what is exported.

    A critic that gives λ runs beside the actor, on the second half of the field.
    """

    def __init__(self, actor: ObjectNet, critic: ObjectNet | None) -> None:
        super().__init__()
        self.nets = nn.ModuleList([actor] if critic is None else [actor, critic])
        self.hidden = actor.hidden * len(self.nets)

    def forward(self, x: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        fields, outputs, wholes = [], [], []
        # With the context as a row, no layer has to reshape it, which takes as long as the layer itself.
        x = x | {name: x[name][None] for name in ("feeder", "pooled")}
        parts = [x[name].chunk(len(self.nets), -1) for name in ("pooled", "y", "y_far")]
        net: ObjectNet
        for number, net in enumerate(self.nets):  # type: ignore[assignment]
            # A feed-forward net starts from a zero hidden state in each round.
            pooled, y, y_far = (part[number] if net.passes > 1 else 0 * part[number] for part in parts)
            context = net.feeder(x["feeder"]) + net.pool(pooled)
            fields.append(net.one_pass(x, context, y, y_far))
            each, whole = net.outputs(x, context, fields[-1])
            outputs.append(each)
            wholes.append(whole)
        y = torch.cat(fields, -1)
        return y, (y * x["bus_weight"]).sum(0), torch.cat(outputs, -1), wholes[0][0]
