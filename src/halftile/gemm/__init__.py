"""Matrix products: Python plans a call, and the C++ driver runs it."""
