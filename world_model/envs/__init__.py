"""The learned world as users' libraries take it, and its compiled steps."""
