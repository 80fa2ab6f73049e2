"""All that prints or reads keys. rich and prompt-toolkit are imported only where there is a terminal."""
