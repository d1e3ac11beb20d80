"""Runs with an operator, who is a script at the console's end of the link."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe

from lab import until
from support import scenario

import cosim
from cosim.hardware.realtime import run_resolved_hardware
from cosim.operation.link import RunClient
from cosim.running.runner import run_resolved
from cosim.simulation.build import resolve_scenario


class Desk(RunClient):
    @property
    def status(self):
        return until(lambda: self.state).status

    def ask(self, action, **keys):
        return self.act(json.dumps({"action": action, **keys}).encode())

    def do(self, action, **keys):
        reply = self.ask(action, **keys)
        assert reply.done, reply.text

    def refused(self, action, **keys):
        reply = self.ask(action, **keys)
        assert not reply.done
        return reply.text

    def step_to(self, steps):
        """In a paused run."""
        for _ in range(steps - self.status.steps):
            self.do("step")
        until(lambda: self.status.steps == steps)

    def finish(self):
        self.ask("pace", steps_per_s=None)
        self.do("resume")


def operated(folder, script, keys, real_time=False, paused=True, **options):
    """Runs while `script(desk)` acts, and holds the replay to the same digest and the same actions."""

    def act(desk):
        try:
            assert desk.status
            script(desk)
        except BaseException:
            desk.ask("stop")
            raise

    @contextmanager
    def console(_):
        ours, theirs = Pipe()
        with theirs:
            acting.append(pool.submit(act, Desk(ours)))
            yield theirs

    acting, run = [], run_resolved_hardware if real_time else run_resolved
    with ThreadPoolExecutor(1) as pool:
        try:
            result = run(
                resolve_scenario(scenario(**keys), real_time),
                folder / "run",
                report=False,
                console=console,
                paused=paused,
                **options,
            )
        except KeyboardInterrupt as interrupt:
            (result,) = interrupt.args
        acting[0].result(30)
    again = cosim.replay(result.folder, folder / "again", report=False)
    assert again.summary["digest"] == result.summary["digest"]
    assert actions_of(result)[: len(actions_of(again))] == actions_of(again)
    return result


def actions_of(result):
    events = result.table("events")
    return [(row.time, row.kind, row.detail) for row in events[events.source == "operator"].itertuples()]
