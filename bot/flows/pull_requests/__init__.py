"""The job that reads a pull request or issue and handles its commands."""
