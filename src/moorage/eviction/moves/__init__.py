"""Few moves that let a waiting pod or gang fit."""
