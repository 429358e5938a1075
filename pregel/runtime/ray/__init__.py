"""Workers, placement and data exchange on Ray."""
