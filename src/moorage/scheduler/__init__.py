"""The scheduler service: feeds the engine from watches and writes its decisions back."""
