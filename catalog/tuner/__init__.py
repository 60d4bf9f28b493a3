"""One search loop, into which builders, meters and strategies plug. It never sees the network."""
