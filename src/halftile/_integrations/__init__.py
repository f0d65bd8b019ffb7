"""The private parts of the adapters to other libraries, which have no numerics of their own."""
