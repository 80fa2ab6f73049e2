"""Model servers that koda starts for `--local`."""
