"""IEEE C37.118.2: synchrophasors for a phasor data concentrator (PDC)."""
