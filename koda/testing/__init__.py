"""The project's tests: environments, selection and reports."""
