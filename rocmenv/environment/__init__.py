"""An environment: its changes and their undoing, the receipt and the guard."""
