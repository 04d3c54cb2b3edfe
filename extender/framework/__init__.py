"""What a plugin is written against. It holds no state and knows no engine, server or API client."""
