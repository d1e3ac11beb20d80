"""Modbus TCP and RTU, as client and as server.

pymodbus makes and reads the frames. The sockets and the serial line are ours, as its own tell neither why a connection
failed nor who has connected, and let a device that trickles bytes overrun a deadline.
"""
