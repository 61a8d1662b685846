"""One step of a training job: compute from a roofline, and communication from the engines."""
