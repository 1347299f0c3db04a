"""The labels, annotations and conditions of an instance's pods."""

# Written by the user.
INSTANCE = "moorage.dev/instance"  # A label: the pod is a ranked member of the Instance of this name.
LAUNCH = "moorage.dev/launch"  # An annotation: the container that runs the engine.

# Written by the assembler.
SERVING = "moorage.dev/serving"  # A label, and the condition of a readiness gate.

TOKEN_AUDIENCE = "moorage.dev/assembler"
