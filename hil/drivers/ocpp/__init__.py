"""OCPP 1.6 and 2.0.1 over WebSocket: gridloop is the central system of a charger."""
