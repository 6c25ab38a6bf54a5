"""What clients that lie can do to each rule."""
