"""One module for each way in which ranks can meet. launchers.py chooses among them."""
