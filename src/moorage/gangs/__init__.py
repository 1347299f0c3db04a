"""The life of gangs: reserving, binding, repairing and giving way. Pure: time and effects are handed in."""
