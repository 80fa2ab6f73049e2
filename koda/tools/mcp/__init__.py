"""MCP servers, behind the one tool `use_tool`. Only `connection` and `transports` import the SDK."""
