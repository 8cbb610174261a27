"""The view models that notes, statuses, pages and notifications format."""
