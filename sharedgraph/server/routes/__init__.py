"""The API, one module for each part. A route takes an `ApiRequest`, and returns a response or its JSON."""
