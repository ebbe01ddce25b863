"""The `keelrl` command: arguments and display."""
