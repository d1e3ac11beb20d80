"""The table `diagnosis`, with a row for each step."""

import pyarrow as pa

from cosim.results.recorder import TIME

TABLE = "diagnosis"
SCHEMA = pa.schema({"time": TIME, **dict.fromkeys(("sigmas", "excess", "novelty"), pa.float64()), "node": pa.int64()})
