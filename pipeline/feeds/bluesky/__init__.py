"""The Bluesky feed: Jetstream events and AppView threads."""
