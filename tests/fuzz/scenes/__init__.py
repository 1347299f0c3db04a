"""Small clusters that between them use every annotation, label and resource that the scheduler reads."""
