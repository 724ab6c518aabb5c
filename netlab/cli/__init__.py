"""The commands: options in, text out. What they do lives in the layers below."""
