"""Which pods must leave or move so that others fit. Pure."""
