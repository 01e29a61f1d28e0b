"""Load generators. Each knows its own command and output, and no server."""
