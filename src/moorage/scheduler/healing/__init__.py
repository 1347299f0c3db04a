"""The leader's part in healing: evictions, reset permits, and the brake on both. See docs/healing.md."""
