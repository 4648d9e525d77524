"""The operations behind the commands: segment, export and evaluate."""
