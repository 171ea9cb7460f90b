"""How an edit is proposed, tried, published and followed up."""
