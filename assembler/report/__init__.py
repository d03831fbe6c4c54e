"""One self-contained HTML page that shows a session step by step."""
