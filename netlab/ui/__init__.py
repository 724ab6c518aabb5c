"""Pictures of a lab: the web page, the HTML report, and diagrams."""
