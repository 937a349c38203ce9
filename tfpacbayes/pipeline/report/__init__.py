"""report.html: what it measures, its plots and its page."""
