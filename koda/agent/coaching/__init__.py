"""Everything that the `coaching` setting controls."""
