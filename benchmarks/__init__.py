"""tableferry beside its peers. README.md in this folder says how to run it."""
