"""The `dualft` command: each subcommand parses arguments, calls the library and prints."""

EXIT_USER_ERROR = 2
EXIT_SCORE_TOO_LOW = 3
# A shell reports a process that was ended by a signal as 128 plus the signal number.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
