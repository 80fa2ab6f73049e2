"""Model servers: finding them, measuring them and talking to them."""
