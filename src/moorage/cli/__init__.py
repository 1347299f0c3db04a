"""The `moorage` command. `commands` lists the subcommands, each a module here. The other modules serve them."""
