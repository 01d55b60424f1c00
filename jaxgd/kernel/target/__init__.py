"""From a graph to machine code: an order, places in memory, LLVM's text, and its compiler."""
