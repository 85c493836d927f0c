"""The console: inspecting failures and agents, and promoting versions, in a browser."""
