"""The public functions. The CLI is a thin layer over them."""
