"""What the services' HTTP servers share: listening, certificates and reading bodies."""
