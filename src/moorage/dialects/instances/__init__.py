"""Instance objects and their pods, to the model and back."""
