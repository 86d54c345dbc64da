"""What a model is asked to do, with a folder for each task.

A task has two halves. task.py turns rows into arrays and predictions into answers, and needs only NumPy. network.py has
the heads and the losses, in `keras.ops`. A task that can be fine-tuned also has an evaluator.py, which scores it.
The base classes are in base.py, supervised.py, network.py and evaluator.py here.
"""
