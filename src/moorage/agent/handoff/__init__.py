"""The two routes by which an outfit reaches a container: CDI specs and ticket directories."""
