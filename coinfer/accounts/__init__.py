"""Who may ask the network, how much, and the record of who did."""
