"""The node agent: publishes a node's devices, and gives each container exactly its grant."""
