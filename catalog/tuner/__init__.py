"""One search loop, into which tunables, meters and strategies plug. It never sees the network."""
