"""The wire protocol: its frames, and each side as a state machine. Nothing here touches a socket or a clock."""
