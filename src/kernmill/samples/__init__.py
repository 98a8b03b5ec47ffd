"""Sample launches of captured Triton functions, and their files under captures/.

A captured program imports this package, so it needs only the standard library.
"""
