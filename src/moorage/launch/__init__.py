"""Runs inside the user's pod. Standard library only, and nothing else of Moorage."""
