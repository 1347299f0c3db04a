"""The formats of volcano-xpu's device plugin. docs/hami-formats.md describes them."""
