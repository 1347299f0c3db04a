"""The vendors' management libraries, and a simulated one, behind one protocol."""
