"""What noise costs the recipe ridge, and what canaries show of it."""
