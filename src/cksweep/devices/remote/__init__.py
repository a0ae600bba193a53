"""Reaching phones and boards: the transports, and the C agent that runs there."""
