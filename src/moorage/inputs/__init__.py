"""Files, JSON and YAML from outside, within limits on size and nesting. docs/limits.md lists them."""
