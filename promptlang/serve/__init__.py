"""The MCP server: a folder's prompts, run on the server's model or dispatched to the connected agents."""
