"""Gets one request to a server, in the form and at the pace that the server takes."""
