"""The policy: its layers, its scopes, and which of them decides a field."""
