"""What the commands and the benchmarks read and write: files, arguments, messages and pictures."""
