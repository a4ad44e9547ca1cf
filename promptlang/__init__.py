"""One Markdown file is a whole LLM program."""
