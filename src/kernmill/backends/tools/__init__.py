"""What the backends share to find and run external compilers, and to track what they read."""
