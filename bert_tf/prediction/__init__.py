"""A trained model at work: answers, vectors and BERTScore."""
