"""An HTTP server for one export, with the routes and fields of OpenAI's API."""
