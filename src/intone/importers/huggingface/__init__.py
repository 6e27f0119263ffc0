"""Language models in the folders that Hugging Face's libraries save, read without PyTorch."""
