"""Sources of tools, behind the host's `Plugin` protocol."""
