"""Carries the gateway's requests to a Pull member, over a connection that the member's agent has opened."""
