"""The subcommands, their shared options, and how they print."""
