"""The programs that stream-bayes is measured against, each as fast as we could make it."""
