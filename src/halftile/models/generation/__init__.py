"""From a prompt to its answer: chat, scheduling, sampling, speculation and streaming."""
