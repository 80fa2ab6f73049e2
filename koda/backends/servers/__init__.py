"""Clients for each kind of server, which override only what differs from `base.Server`."""
