"""What a state is made of, and how updates change it. Nothing here does I/O."""
