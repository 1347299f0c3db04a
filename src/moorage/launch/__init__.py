"""The launcher: runs a member's engine as the assembler orders.

It runs inside users' images, so it needs only Python 3.9 and the standard library, and nothing else of Moorage.
"""
