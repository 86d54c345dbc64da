"""One answer for a whole text or pair: a class, any number of classes, or a number."""
