"""The process that runs the training loop. Start reading at `driver.py`."""
