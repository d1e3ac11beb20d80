"""OPC UA, as a server or a client."""

import logging

# What the library would print becomes the device's errors and warnings.
logging.getLogger("asyncua").setLevel(logging.CRITICAL)
