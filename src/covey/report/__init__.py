"""Summary tables, figures and the HTML page. Reads results only."""
