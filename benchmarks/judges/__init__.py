"""How often judges, checks and the guard are right."""
