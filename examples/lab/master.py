"""A small SCADA master for feeder.yaml. It limits the charger, and interrupts the cold store's supply.

python master.py [PORT [OUTAGE_S]]
"""

import asyncio
import math
import sys

from hat.drivers import iec104, net

VOLTAGE, COLD_STORE, CHARGER, CHARGER_LIMIT, BREAKER = 1, 2, 3, 101, 102


class Master:
    def __init__(self, link):
        self.link, self.values = link, dict.fromkeys((VOLTAGE, COLD_STORE, CHARGER), math.nan)

    async def interrogate(self):
        cause = iec104.CommandReqCause.ACTIVATION
        await self.link.send([iec104.InterrogationMsg(False, 0, 1, 20, False, cause)])

    async def command(self, address, command):
        cause = iec104.CommandReqCause.ACTIVATION
        await self.link.send([iec104.CommandMsg(False, 0, 1, address, command, False, None, cause)])

    async def wait_for(self, title, condition):
        """Receives the outstation's values until they meet the condition, and prints them. An invalid value is NaN."""
        async with asyncio.timeout(60):
            while not condition(self.values):
                for message in await self.link.receive():
                    if isinstance(message, iec104.DataMsg):
                        data = message.data
                        self.values[message.io_address] = math.nan if data.quality.invalid else data.value.value
        voltage, store, charger = self.values.values()
        print(f"{title:16} {voltage:5.3f} p.u.   cold store {1000 * store:4.1f} kW   charger {1000 * charger:4.1f} kW")


async def main(port=2404, outage_s=5):
    master = Master(await iec104.connect(net.TcpAddress("127.0.0.1", int(port))))
    await master.interrogate()
    await master.wait_for("Charging", lambda values: values[CHARGER] > 0.01095 and values[COLD_STORE] > 0)

    await master.command(CHARGER_LIMIT, iec104.FloatingCommand(iec104.FloatingValue(0.0042), select=False))
    await master.wait_for("Charger limited", lambda values: values[CHARGER] < 0.00425)

    await master.command(BREAKER, iec104.SingleCommand(iec104.SingleValue.OFF, select=False, qualifier=0))
    await master.wait_for("Breaker open", lambda values: math.isnan(values[VOLTAGE]) and not values[COLD_STORE] > 0)

    await asyncio.sleep(float(outage_s))
    await master.command(BREAKER, iec104.SingleCommand(iec104.SingleValue.ON, select=False, qualifier=0))
    await master.wait_for("Breaker closed", lambda values: values[COLD_STORE] > 0)
    await master.link.async_close()


asyncio.run(main(*sys.argv[1:]))
