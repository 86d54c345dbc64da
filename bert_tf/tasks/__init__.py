"""What a model is asked to do, a folder for each task.

A task has two halves. task.py turns rows into arrays and outputs into answers and scores, and needs only NumPy.
network.py has the heads and the losses, in `keras.ops`. base.py and network.py here say what each half must offer.
"""
