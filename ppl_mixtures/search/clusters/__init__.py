"""From the components that shorten the message to one component for each cluster."""
