"""The `moorage` command. Each module here is one subcommand."""
