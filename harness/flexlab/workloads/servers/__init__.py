"""The servers that ship with flexlab. Each names the load that drives it."""
