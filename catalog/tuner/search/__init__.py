"""The search loop, its strategies, its journal, and the confirmation of its winner."""
