"""Which sites the screening holds back, of honest ones and of harmful ones."""
