"""A language model in C and in WebAssembly: feed token ids, and sample the next."""
