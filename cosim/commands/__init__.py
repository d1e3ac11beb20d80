"""One module a command. Each takes the parsed arguments, calls one public function, and prints."""
