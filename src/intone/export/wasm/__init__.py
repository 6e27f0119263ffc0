"""A WebAssembly module, with its loader."""
