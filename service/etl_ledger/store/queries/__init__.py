"""Every read for a page, a report or a scrape."""
