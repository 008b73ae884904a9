"""Three JS apps in the style of public ones, each with its port and its trace."""
