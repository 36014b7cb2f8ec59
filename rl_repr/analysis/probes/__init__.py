"""Linear read-outs of the true state from a frozen encoder."""
