"""One module per subcommand. Each defines `command`."""
