"""The formats of HAMi's device plugins. docs/hami-formats.md describes them."""
