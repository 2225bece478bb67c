"""`jctr serve`: an export behind HTTP. Only this package needs the `serve` extra."""
