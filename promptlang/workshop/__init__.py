"""The local page on which an author runs, watches and answers prompts."""
