"""DNP3 (IEEE 1815) over TCP, as an outstation and as a master.

dnp3py handles the link frames, the transport segments and the parsing of requests and responses. Its own outstation
sends analog inputs as integers only, and events without time tags, so the application layer is here.
"""
