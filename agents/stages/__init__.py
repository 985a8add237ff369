"""The resolve and assemble stages, and the Faust apps and loops that run them."""
