"""What can be set up: an application, a project, a package or an existing venv."""
