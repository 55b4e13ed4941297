"""Clinical and feature tables, as people save them."""
