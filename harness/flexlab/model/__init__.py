"""What experiments, machines and records are. Nothing here runs anything."""
