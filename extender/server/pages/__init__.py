"""The pages for people, and the routes behind `explain --url` and `calls --url`. All they need is a call log."""
