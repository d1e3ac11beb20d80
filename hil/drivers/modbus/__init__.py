"""Modbus TCP and RTU, as client and as server.

pymodbus makes and reads the frames. gridloop handles the sockets and the serial line itself: those of pymodbus tell
neither why a connection failed nor who has connected, and let a device that sends very slowly overrun a deadline.
"""
