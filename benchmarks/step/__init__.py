"""The compiled training update, taken out of TensorFlow to be run where there is none."""
