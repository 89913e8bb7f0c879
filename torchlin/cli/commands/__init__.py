"""One file per subcommand, each with `run(arguments)`."""
